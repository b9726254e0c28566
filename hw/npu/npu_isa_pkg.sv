// Written by `python -m byoc.accelerators.npu.generate` from isa.py. Edit that instead.
package npu_isa_pkg;
  /* verilator lint_off UNUSEDPARAM */
  localparam int BEAT_BYTES = 16;
  localparam int BURST_BYTES = 256;
  localparam int MACS_PER_LANE = 8;
  localparam int BAND_ROWS = 3;
  localparam int BANKS = 8;
  localparam int TABLE_BYTES = 256;
  localparam int SOFTMAX_LANES = 4;
  localparam int PROGRESS_BITS = 21;
  localparam int OFFSET_BITS = 24;
  localparam int COUNT_BITS = 20;
  localparam int REPORT_BYTES = 32;
  localparam int COUNTERS = 8;
  localparam int TRANSFER_BEATS = 2;
  localparam int COMPUTE_BEATS = 6;

  localparam logic [1:0] ENGINE_LOAD = 2'd1;
  localparam logic [1:0] ENGINE_COMPUTE = 2'd2;
  localparam logic [1:0] ENGINE_STORE = 2'd3;

  localparam logic [1:0] BASE_CONSTANTS = 2'd0;
  localparam logic [1:0] BASE_INPUTS = 2'd1;
  localparam logic [1:0] BASE_OUTPUTS = 2'd2;
  localparam logic [1:0] BASE_WORKSPACE = 2'd3;

  localparam logic [1:0] PLACE_SCRATCHPAD = 2'd0;
  localparam logic [1:0] PLACE_WEIGHTS = 2'd1;
  localparam logic [1:0] PLACE_PACKED = 2'd2;

  localparam logic [2:0] MODE_DOT = 3'd0;
  localparam logic [2:0] MODE_LANEWISE = 3'd1;
  localparam logic [2:0] MODE_PAIR = 3'd2;
  localparam logic [2:0] MODE_PICK = 3'd3;
  localparam logic [2:0] MODE_FILL = 3'd4;
  localparam logic [2:0] MODE_SOFTMAX = 3'd5;

  localparam logic [2:0] FORMULA_SUM = 3'd0;
  localparam logic [2:0] FORMULA_MAX = 3'd1;
  localparam logic [2:0] FORMULA_MIN = 3'd2;
  localparam logic [2:0] FORMULA_ADD = 3'd3;
  localparam logic [2:0] FORMULA_SUBTRACT = 3'd4;
  localparam logic [2:0] FORMULA_SQUARED_DIFFERENCE = 3'd5;
  localparam logic [2:0] FORMULA_MULTIPLY = 3'd6;
  localparam logic [2:0] FORMULA_PRELU = 3'd7;

  localparam logic [2:0] FAULT_NONE = 3'd0;
  localparam logic [2:0] FAULT_COMMAND = 3'd1;
  localparam logic [2:0] FAULT_TRANSFER = 3'd2;
  localparam logic [2:0] FAULT_COMPUTE = 3'd3;
  localparam logic [2:0] FAULT_BUS = 3'd4;
  localparam logic [2:0] FAULT_STOPPED = 3'd5;

  localparam logic [7:0] REGISTER_START = 8'd0;
  localparam logic [7:0] REGISTER_STATUS = 8'd4;
  localparam logic [7:0] REGISTER_ACKNOWLEDGE = 8'd8;
  localparam logic [7:0] REGISTER_STREAM_ADDRESS = 8'd12;
  localparam logic [7:0] REGISTER_STREAM_BYTES = 8'd16;
  localparam logic [7:0] REGISTER_STOP = 8'd20;
  localparam logic [7:0] REGISTER_REPORTS = 8'd24;
  localparam logic [7:0] REGISTER_LANES = 8'd28;
  localparam logic [7:0] REGISTER_BASES = 8'd32;
  localparam logic [7:0] REGISTER_COUNTERS = 8'd64;

  localparam logic [2:0] COUNTER_CYCLES = 3'd0;
  localparam logic [2:0] COUNTER_COMPUTE_CYCLES = 3'd1;
  localparam logic [2:0] COUNTER_STALL_WEIGHTS = 3'd2;
  localparam logic [2:0] COUNTER_STALL_INPUT = 3'd3;
  localparam logic [2:0] COUNTER_STALL_OUTPUT = 3'd4;
  localparam logic [2:0] COUNTER_STALL_COMMAND = 3'd5;
  localparam logic [2:0] COUNTER_BYTES_READ = 3'd6;
  localparam logic [2:0] COUNTER_BYTES_WRITTEN = 3'd7;

  typedef struct packed {
    logic round_once;
    logic [5:0] right_shift;
    logic [4:0] left_shift;
    logic [30:0] multiplier;
  } scale_t;

  typedef struct packed {
    logic [30:0] multiplier;
    logic signed [5:0] shift;
    logic signed [26:0] bias;
  } header_t;

  typedef struct packed {
    logic [20:0] after_stores;
    logic [20:0] after_computes;
    logic [20:0] after_loads;
    logic report;
    logic [2:0] beats;
    logic [1:0] opcode;
  } command_t;

  typedef struct packed {
    logic [19:0] rows;
    logic [19:0] row_bytes;
    logic [19:0] pitch;
    logic [19:0] on_chip;
    logic [31:0] stride;
    logic [31:0] address;
    logic [1:0] base;
    logic [1:0] place;
    logic [20:0] after_stores;
    logic [20:0] after_computes;
    logic [20:0] after_loads;
    logic report;
    logic [2:0] beats;
    logic [1:0] opcode;
  } transfer_t;

  typedef struct packed {
    scale_t second_scale;
    scale_t first_scale;
    logic [7:0] second_zero_point;
    logic second_spread;
    logic [19:0] second_step;
    logic [19:0] second_pitch;
    logic [19:0] second;
    logic signed [23:0] kernel_column_step;
    logic signed [23:0] kernel_row_step;
    logic signed [23:0] first_column;
    logic signed [23:0] first_row;
    scale_t scale;
    logic [7:0] output_zero_point;
    logic signed [8:0] maximum;
    logic signed [8:0] minimum;
    logic [19:0] output_row_bytes;
    logic [19:0] output_step;
    logic [19:0] output_pitch;
    logic [19:0] destination;
    logic [7:0] weight_limit;
    logic [13:0] table_row;
    logic [13:0] weights;
    logic [7:0] input_limit;
    logic [7:0] zero_point;
    logic signed [23:0] column_step;
    logic signed [23:0] row_step;
    logic [19:0] input_row_bytes;
    logic [19:0] input_bytes;
    logic [19:0] source;
    logic [19:0] run_bytes;
    logic [19:0] kernel_columns;
    logic [19:0] kernel_rows;
    logic [19:0] columns;
    logic [19:0] rows;
    logic [19:0] channels;
    logic use_table;
    logic load_table;
    logic suspend;
    logic resume;
    logic scaled;
    logic biased;
    logic wide;
    logic weighted;
    logic spread;
    logic hold;
    logic banded;
    logic [1:0] split;
    logic [2:0] formula;
    logic [2:0] mode;
    logic [20:0] after_stores;
    logic [20:0] after_computes;
    logic [20:0] after_loads;
    logic report;
    logic [2:0] beats;
    logic [1:0] opcode;
  } compute_t;
  /* verilator lint_on UNUSEDPARAM */
endpackage
