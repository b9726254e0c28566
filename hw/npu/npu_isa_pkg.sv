// Written by `python -m byoc.accelerators.npu.generate` from isa.py. Edit that instead.
package npu_isa_pkg;
  /* verilator lint_off UNUSEDPARAM */
  localparam int BEAT_BYTES = 16;
  localparam int BURST_BYTES = 256;
  localparam int MACS_PER_LANE = 8;
  localparam int BAND_ROWS = 3;
  localparam int BANKS = 8;
  localparam int OFFSET_BITS = 24;
  localparam int COUNT_BITS = 20;
  localparam int COUNTERS = 8;
  localparam int TRANSFER_BEATS = 2;
  localparam int COMPUTE_BEATS = 6;

  localparam logic [3:0] ENGINE_LOAD = 4'd1;
  localparam logic [3:0] ENGINE_COMPUTE = 4'd2;
  localparam logic [3:0] ENGINE_STORE = 4'd3;

  localparam logic [1:0] MODE_DOT = 2'd0;
  localparam logic [1:0] MODE_LANEWISE = 2'd1;
  localparam logic [1:0] MODE_MAX = 2'd2;
  localparam logic [1:0] MODE_ADD = 2'd3;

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
    logic [31:0] report;
    logic [23:0] after_stores;
    logic [23:0] after_computes;
    logic [23:0] after_loads;
    logic [3:0] opcode;
  } command_t;

  typedef struct packed {
    logic [19:0] rows;
    logic [19:0] row_bytes;
    logic [19:0] pitch;
    logic [19:0] on_chip;
    logic [31:0] stride;
    logic [31:0] address;
    logic to_weights;
    logic [31:0] report;
    logic [23:0] after_stores;
    logic [23:0] after_computes;
    logic [23:0] after_loads;
    logic [3:0] opcode;
  } transfer_t;

  typedef struct packed {
    scale_t addend_scale;
    scale_t input_scale;
    logic signed [8:0] addend_bias;
    logic [19:0] addend_pitch;
    logic signed [23:0] addend;
    logic [7:0] output_zero_point;
    logic signed [8:0] maximum;
    logic signed [8:0] minimum;
    logic [19:0] output_row_bytes;
    logic [19:0] output_step;
    logic [19:0] output_pitch;
    logic [19:0] destination;
    logic [7:0] weight_zero_point;
    logic [19:0] weights;
    logic [7:0] padding;
    logic signed [23:0] kernel_column_step;
    logic signed [23:0] kernel_row_step;
    logic signed [23:0] column_step;
    logic signed [23:0] row_step;
    logic signed [23:0] first_column;
    logic signed [23:0] first_row;
    logic [19:0] input_row_bytes;
    logic [19:0] input_bytes;
    logic [19:0] source;
    logic [19:0] run_bytes;
    logic [19:0] kernel_columns;
    logic [19:0] kernel_rows;
    logic [19:0] columns;
    logic [19:0] rows;
    logic [19:0] channels;
    logic signed_input;
    logic suspend;
    logic resume;
    logic uniform;
    logic hold;
    logic banded;
    logic [1:0] mode;
    logic [31:0] report;
    logic [23:0] after_stores;
    logic [23:0] after_computes;
    logic [23:0] after_loads;
    logic [3:0] opcode;
  } compute_t;
  /* verilator lint_on UNUSEDPARAM */
endpackage
