// Walks a compute command's loops, one step a cycle. From the outside in, they are: groups of
// channels, output rows, output columns, kernel rows, runs, and the steps of a run.
module npu_sequencer
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4
) (
    input logic clk_i,
    input logic rst_ni,

    input  compute_t command_i,
    input  logic     start_i,
    output logic     ended_o,    // with the last step
    output logic     fault_o,

    output step_t   step_o,
    output window_t window_o,
    output count_t  weight_row_o
);
  localparam logic [2:0] IDLE = 3'd0, PAUSE = 3'd1, BIASES = 3'd2, SCALES = 3'd3, STEPS = 3'd4;

  logic [2:0] state_q;
  logic dot, adding, stepping, unused_bits;

  assign dot = command_i.mode == MODE_DOT;
  assign adding = command_i.mode == MODE_ADD;
  assign stepping = rst_ni && state_q == STEPS;

  localparam int BYTES = 0, RUNS = 1, KERNEL_ROWS = 2, COLUMNS = 3, ROWS = 4, CHANNELS = 5;

  count_t counts[6], left[6];
  logic [5:0] last, empty;
  logic ends_run, ends_kernel_row, ends_output, ends_row, ends_group, ends_command;

  assign counts[BYTES] = command_i.run_bytes;
  assign counts[RUNS] = command_i.kernel_columns;
  assign counts[KERNEL_ROWS] = command_i.kernel_rows;
  assign counts[COLUMNS] = command_i.columns;
  assign counts[ROWS] = command_i.rows;
  assign counts[CHANNELS] = command_i.channels;

  for (genvar loop = BYTES; loop <= CHANNELS; loop++) begin : g_loop
    localparam int STRIDE = loop == BYTES ? MACS_PER_LANE : loop == CHANNELS ? LANES : 1;
    localparam logic [5:0] INNER = 6'((1 << loop) - 1);
    length_t stride;

    assign stride = length_t'(loop == KERNEL_ROWS && command_i.banded ? BAND_ROWS : STRIDE);
    assign empty[loop] = counts[loop] == 0;

    npu_loop u_loop (
        .clk_i,
        .count_i  (counts[loop]),
        .stride_i (stride),
        .start_i,
        .advance_i(stepping && (last & INNER) == INNER),
        .left_o   (left[loop]),
        .last_o   (last[loop])
    );
  end

  assign ends_run = last[BYTES];
  assign ends_kernel_row = &last[RUNS:0];
  assign ends_output = &last[KERNEL_ROWS:0];
  assign ends_row = &last[COLUMNS:0];
  assign ends_group = &last[ROWS:0];
  assign ends_command = &last;
  assign unused_bits = ^{command_i, left[COLUMNS], left[ROWS]};

  // Where each loop stands. A step reads at the sum of its rows and the sum of its columns.
  offset_t window_row_q, kernel_row_q, band_step_q, addend_row_q;
  offset_t group_column_q, window_column_q, run_column_q, step_column_q;
  count_t group_q, output_row_q, output_column_q, group_weights_q, weight_row_q;
  logic first_q, dropped_q;

  always_ff @(posedge clk_i) begin
    case (state_q)
      IDLE:
      if (start_i) begin
        state_q <= BIASES;
        group_q <= '0;
        group_column_q <= command_i.first_column;
        weight_row_q <= command_i.weights;
        band_step_q <= command_i.kernel_row_step + (command_i.banded ? command_i.kernel_row_step <<< 1 : '0);
        if (empty != '0) {state_q, fault_o} <= {IDLE, 1'b1};
      end
      // Lets the last group finish with its biases and scales. Three slots also keep an add's rhythm.
      PAUSE: state_q <= BIASES;
      BIASES: begin
        state_q <= SCALES;
        weight_row_q <= weight_row_q + 1'b1;
      end
      SCALES: begin
        state_q <= STEPS;
        weight_row_q <= weight_row_q + 1'b1;
        group_weights_q <= weight_row_q + 1'b1;
        {window_row_q, window_column_q} <= {command_i.first_row, group_column_q};
        {kernel_row_q, run_column_q, step_column_q} <= '0;
        addend_row_q <= command_i.addend;
        {output_row_q, output_column_q} <= {command_i.destination, group_q};
        {first_q, dropped_q} <= {1'b1, command_i.hold};
      end
      default: begin
        first_q <= ends_output;
        if (!command_i.uniform) begin
          weight_row_q <= ends_output && !ends_group ? group_weights_q : weight_row_q + 1'b1;
        end
        step_column_q <= ends_run ? '0 : step_column_q + offset_t'(MACS_PER_LANE);
        if (ends_run) run_column_q <= ends_kernel_row ? '0 : run_column_q + command_i.kernel_column_step;
        if (ends_kernel_row) kernel_row_q <= ends_output ? '0 : kernel_row_q + band_step_q;
        if (ends_output) begin
          window_column_q <= ends_row ? group_column_q : window_column_q + command_i.column_step;
          dropped_q <= ends_row && command_i.hold;
          if (ends_row) output_column_q <= group_q;
          else if (!dropped_q) output_column_q <= output_column_q + command_i.output_step;
        end
        if (ends_row) begin
          window_row_q <= window_row_q + command_i.row_step;
          addend_row_q <= addend_row_q + offset_t'(command_i.addend_pitch);
          output_row_q <= output_row_q + command_i.output_pitch;
        end
        if (ends_group) begin
          state_q <= ends_command ? IDLE : PAUSE;
          group_q <= group_q + count_t'(LANES);
          if (!dot) group_column_q <= group_column_q + offset_t'(LANES);
          if (command_i.uniform) weight_row_q <= command_i.weights;
        end
      end
    endcase
    if (!rst_ni) {state_q, fault_o} <= {IDLE, 1'b0};
  end

  // The third step of an add reads nothing: it leaves the requantizer a slot for the sum.
  logic augend, addend;
  length_t group_lanes;

  assign augend = adding && left[RUNS] == 3;
  assign addend = adding && left[RUNS] == 2;
  assign group_lanes = last[CHANNELS] ? length_t'(left[CHANNELS]) : length_t'(LANES);

  always_ff @(posedge clk_i) begin
    ended_o <= stepping && ends_command;
    weight_row_o <= weight_row_q;
    step_o <= '0;
    step_o.biases <= rst_ni && state_q == BIASES;
    step_o.scales <= rst_ni && state_q == SCALES;
    window_o.rows <= '0;
    if (stepping && (!adding || augend || addend)) begin
      step_o.multiply <= 1'b1;
      step_o.first <= first_q || adding;
      step_o.last <= ends_output && !dropped_q || adding;
      {step_o.augend, step_o.addend} <= {augend, addend};
      step_o.destination <= output_row_q + output_column_q;
      step_o.written <= clip(offset_t'(command_i.output_row_bytes) - offset_t'(output_column_q), group_lanes);
      window_o.row <= addend ? addend_row_q : window_row_q + kernel_row_q;
      window_o.column <= window_column_q + run_column_q + step_column_q;
      window_o.length <= !dot ? group_lanes : ends_run ? length_t'(left[BYTES]) : length_t'(MACS_PER_LANE);
      window_o.rows <= !command_i.banded ? 3'b001 : {left[KERNEL_ROWS] > 2, left[KERNEL_ROWS] > 1, 1'b1};
    end
  end
endmodule
