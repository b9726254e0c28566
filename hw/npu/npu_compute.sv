// The compute engine: a pipeline that takes one step a cycle and never stalls. It drains between
// commands, so every stage can read the one command.
module npu_compute
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4,
    parameter int WORD_BYTES = 16,
    parameter int SCRATCHPAD_BYTES = 4096,
    parameter int WEIGHT_ROWS = 64,
    parameter int PARTIALS = 16
) (
    input logic clk_i,
    input logic rst_ni,

    input  compute_t command_i,
    input  logic     start_i,
    output logic     done_o,
    output logic     multiplying_o,
    output logic     fault_o,

    output logic                             read_weights_o,
    output logic [  $clog2(WEIGHT_ROWS)-1:0] weight_row_o,
    input  logic [LANES*MACS_PER_LANE*8-1:0] weights_i,

    output logic [             BAND_ROWS-1:0] read_o,
    output logic [  BAND_ROWS*COUNT_BITS-1:0] read_addresses_o,
    output length_t                           read_length_o,
    input  logic [BAND_ROWS*8*WORD_BYTES-1:0] read_data_i,
    input  logic                              read_conflict_i,

    output length_t            result_length_o,
    output count_t             result_address_o,
    output logic [8*LANES-1:0] result_o
);
  // Each stage is named after what its registers hold.
  localparam int WINDOW = 0, ADDRESSES = 1, WORDS = 3, BYTES = 4, OPERANDS = 5, PRODUCTS = 6, SUM = 7;
  localparam int SCALING = 8, SCALED = 11, RESULT = 12;
  localparam int PARTIAL_BITS = $clog2(PARTIALS);

  step_t first_step;
  window_t window;
  count_t weight_row;
  logic ended, empty_command, outside_input;

  npu_sequencer #(
      .LANES(LANES)
  ) u_sequencer (
      .clk_i,
      .rst_ni,
      .command_i,
      .start_i,
      .ended_o     (ended),
      .fault_o     (empty_command),
      .step_o      (first_step),
      .window_o    (window),
      .weight_row_o(weight_row)
  );

  logic [LANES*$bits(macs_t)-1:0] operands;

  npu_gather #(
      .LANES           (LANES),
      .WORD_BYTES      (WORD_BYTES),
      .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES)
  ) u_gather (
      .clk_i,
      .command_i,
      .window_i(window),
      .addend_i(first_step.addend),
      .fault_o (outside_input),
      .read_o,
      .read_addresses_o,
      .read_length_o,
      .read_data_i,
      .operands_o(operands)
  );

  step_t steps_q[ADDRESSES:RESULT];
  step_t at_words, at_bytes, at_operands, at_products, at_sum, at_scaled, at_result, to_scale;
  control_t control;
  logic [2:0] scaling_q;
  logic unused_bits;

  assign at_words = steps_q[WORDS];
  assign at_bytes = steps_q[BYTES];
  assign at_operands = steps_q[OPERANDS];
  assign at_products = steps_q[PRODUCTS];
  assign at_sum = steps_q[SUM];
  assign at_scaled = steps_q[SCALED];
  assign at_result = steps_q[RESULT];
  assign unused_bits = ^{at_words, at_bytes, at_operands, at_products, at_result};

  // Once both halves of an add are scaled, their sum goes round again in the empty third slot.
  function automatic step_t again(step_t step);
    step.addend = 1'b0;
    return step;
  endfunction

  assign to_scale = at_scaled.addend ? again(at_scaled) : at_sum.last && !command_i.suspend ? at_sum : '0;

  assign control.take_weights = at_bytes.shifts || at_bytes.factors || at_bytes.multiply;
  assign control.take_shifts = at_operands.shifts;
  assign control.take_factors = at_operands.factors;
  assign control.multiply = at_operands.multiply;
  assign control.read_partial = at_operands.first && command_i.resume;
  assign control.accumulate = at_products.multiply;
  assign control.restart = at_products.first;
  assign control.write_partial = at_sum.last && command_i.suspend;
  assign control.scale_augend = at_sum.augend;
  assign control.scale_addend = at_sum.addend;
  assign control.scale_both = at_scaled.addend;
  assign control.advance = {scaling_q, to_scale.last};
  assign control.keep_augend = at_scaled.augend;
  assign control.clamp = at_scaled.last && !at_scaled.augend && !at_scaled.addend;

  assign multiplying_o = control.multiply;
  assign read_weights_o = at_words.shifts || at_words.factors || at_words.multiply;
  assign result_length_o = at_result.written;
  assign result_address_o = at_result.destination;

  logic [2*$clog2(WEIGHT_ROWS)-1:0] weight_rows_q;
  logic [PARTIAL_BITS:0] read_partial_q, write_partial_q;
  logic [4:0] draining_q;

  always_ff @(posedge clk_i) begin
    {weight_row_o, weight_rows_q} <= {weight_rows_q, weight_row[$clog2(WEIGHT_ROWS)-1:0]};
    scaling_q <= control.advance[2:0];
    steps_q[ADDRESSES] <= first_step;
    for (int stage = ADDRESSES + 1; stage <= RESULT; stage++) steps_q[stage] <= steps_q[stage-1];
    steps_q[SCALING] <= to_scale;
    if (!control.clamp) steps_q[RESULT] <= '0;

    if (control.read_partial) read_partial_q <= read_partial_q + 1'b1;
    if (control.write_partial) write_partial_q <= write_partial_q + 1'b1;
    if (start_i) {read_partial_q, write_partial_q} <= '0;

    // The command may change once the last result is clamped.
    if (draining_q != 0) draining_q <= draining_q - 1'b1;
    if (ended) draining_q <= 5'(SCALED - WINDOW + (command_i.mode == MODE_ADD ? SCALED - SUM : 0));

    if (!rst_ni) begin
      for (int stage = ADDRESSES; stage <= RESULT; stage++) steps_q[stage] <= '0;
      draining_q <= '0;
    end
  end

  assign done_o = draining_q == 1;

  logic outside_weights, outside_output, outside_partials;

  assign outside_weights = first_step.multiply && 32'(weight_row) >= WEIGHT_ROWS;
  assign outside_output = at_result.written != 0 &&
      32'(at_result.destination) + 32'(at_result.written) > SCRATCHPAD_BYTES;
  assign outside_partials = control.read_partial && read_partial_q[PARTIAL_BITS] ||
      control.write_partial && write_partial_q[PARTIAL_BITS];

  always_ff @(posedge clk_i) begin
    fault_o <= rst_ni && (empty_command || outside_input || read_conflict_i ||
                          outside_weights || outside_output || outside_partials);
  end

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    npu_lane #(
        .PARTIALS(PARTIALS)
    ) u_lane (
        .clk_i,
        .command_i,
        .control_i      (control),
        .read_partial_i (read_partial_q[PARTIAL_BITS-1:0]),
        .write_partial_i(write_partial_q[PARTIAL_BITS-1:0]),
        .weights_i      (weights_i[64*lane+:64]),
        .operands_i     (operands[$bits(macs_t)*lane+:$bits(macs_t)]),
        .result_o       (result_o[8*lane+:8])
    );
  end
endmodule
