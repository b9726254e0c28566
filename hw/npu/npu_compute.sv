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

    output logic               result_write_o,
    output length_t            result_length_o,
    output count_t             result_address_o,
    output logic [8*LANES-1:0] result_o
);
  // Each stage is named after what its registers hold.
  localparam int WINDOW = 0, ADDRESSES = 1, WORDS = 4, OPERANDS = 6, PRODUCTS = 7, DOTS = 8, SUMS = 9;
  localparam int SCALED = 13, RESULTS = 14;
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

  logic [64*LANES-1:0] operands;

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

  step_t at_words, at_operands, at_products, at_dots, at_sums, at_scaled, at_results, to_scale, to_write;
  logic read_partial, write_partial, scale, unused_bits;

  assign at_words = g_stage[WORDS].step_q;
  assign at_operands = g_stage[OPERANDS].step_q;
  assign at_products = g_stage[PRODUCTS].step_q;
  assign at_dots = g_stage[DOTS].step_q;
  assign at_sums = g_stage[SUMS].step_q;
  assign at_scaled = g_stage[SCALED].step_q;
  assign at_results = g_stage[RESULTS].step_q;
  assign unused_bits = ^{at_words, at_operands, at_products, at_dots, at_results};

  assign read_weights_o = at_words.biases || at_words.scales || at_words.multiply;
  assign multiplying_o = at_operands.multiply;
  assign read_partial = at_operands.first && command_i.resume;
  assign write_partial = at_sums.last && command_i.suspend;
  assign scale = at_sums.last && !command_i.suspend;
  assign result_write_o = at_results.last;
  assign result_length_o = at_results.written;
  assign result_address_o = at_results.destination;

  function automatic step_t total_of(step_t addend);
    addend.addend = 1'b0;
    return addend;
  endfunction

  // Only finished sums go on. The total of an add goes round the requantizer a second time.
  assign to_scale = at_scaled.addend ? total_of(at_scaled) : scale ? at_sums : '0;
  assign to_write = at_scaled.augend || at_scaled.addend ? '0 : at_scaled;

  for (genvar stage = ADDRESSES; stage <= RESULTS; stage++) begin : g_stage
    step_t step_d, step_q;
    if (stage == ADDRESSES) begin : g_first
      assign step_d = first_step;
    end else begin : g_next
      assign step_d = stage == SUMS + 1 ? to_scale : stage == RESULTS ? to_write : g_stage[stage-1].step_q;
    end
    always_ff @(posedge clk_i) step_q <= rst_ni ? step_d : '0;
  end

  logic [(WORDS-1)*$clog2(WEIGHT_ROWS)-1:0] weight_rows_q;
  logic [PARTIAL_BITS:0] read_partial_q, write_partial_q;
  logic [4:0] draining_q;

  always_ff @(posedge clk_i) begin
    {weight_row_o, weight_rows_q} <= {weight_rows_q, weight_row[$clog2(WEIGHT_ROWS)-1:0]};
    if (read_partial) read_partial_q <= read_partial_q + 1'b1;
    if (write_partial) write_partial_q <= write_partial_q + 1'b1;
    if (start_i) {read_partial_q, write_partial_q} <= '0;

    // The command may change once the last result is clamped.
    if (draining_q != 0) draining_q <= draining_q - 1'b1;
    if (ended) draining_q <= 5'(SCALED - WINDOW + (command_i.mode == MODE_ADD ? SCALED - SUMS : 0));
    if (!rst_ni) draining_q <= '0;
  end

  assign done_o = draining_q == 1;

  logic [COUNT_BITS:0] written_end_q;
  logic outside_weights, outside_output, outside_partials;

  assign outside_weights = first_step.multiply && 32'(weight_row) >= WEIGHT_ROWS;
  assign outside_output = 32'(written_end_q) > SCRATCHPAD_BYTES;
  assign outside_partials = read_partial && read_partial_q[PARTIAL_BITS] ||
      write_partial && write_partial_q[PARTIAL_BITS];

  always_ff @(posedge clk_i) begin
    written_end_q <= at_scaled.written == 0 ? '0 : at_scaled.destination + 21'(at_scaled.written);
    fault_o <= rst_ni && (empty_command || outside_input || read_conflict_i ||
                          outside_weights || outside_output || outside_partials);
  end

  logic [32*LANES-1:0] sums;

  npu_macs #(
      .LANES   (LANES),
      .PARTIALS(PARTIALS)
  ) u_macs (
      .clk_i,
      .command_i,
      .weights_i,
      .operands_i     (operands),
      .take_biases_i  (at_operands.biases),
      .multiply_i     (at_operands.multiply),
      .reduce_i       (at_products.multiply),
      .prepare_i      (at_products.first),
      .addend_i       (at_products.addend),
      .accumulate_i   (at_dots.multiply),
      .restart_i      (at_dots.first),
      .read_partial_i (read_partial),
      .read_index_i   (read_partial_q[PARTIAL_BITS-1:0]),
      .write_partial_i(write_partial),
      .write_index_i  (write_partial_q[PARTIAL_BITS-1:0]),
      .sums_o         (sums)
  );

  npu_requantizer #(
      .LANES(LANES)
  ) u_requantizer (
      .clk_i,
      .command_i,
      .take_scales_i(at_operands.scales),
      .scales_i     (weights_i),
      .valid_i      (scale),
      .augend_i     (at_sums.augend),
      .addend_i     (at_sums.addend),
      .sums_i       (sums),
      .results_o    (result_o)
  );
endmodule
