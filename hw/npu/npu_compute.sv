// The compute engine: a pipeline that takes one step a cycle and never stalls. It drains between
// commands, so every stage up to the clamp can read the one command.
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

    // Loaded weights.
    input  logic                 load_valid_i,
    input  count_t               load_address_i,
    input  logic [BEAT_BITS-1:0] load_beat_i,
    output logic                 load_ready_o,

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
  localparam int WINDOW = 0, ADDRESSES = 1, WORDS = 4, ROW = 5, OPERANDS = 6, PRODUCTS = 7, DOTS = 8;
  localparam int SUMS = 9, SCALED = 13, CLAMPED = 14, TABLE_WORDS = 16;
  localparam int TRIP = SCALED - SUMS;  // round the requantizer
  localparam int PARTIAL_BITS = $clog2(PARTIALS), ROW_BITS = $clog2(WEIGHT_ROWS);
  localparam int SLOTS = LANES / SOFTMAX_LANES;

  step_t first_step, softmax_step;
  window_t sequenced_window, softmax_window;
  count_t weight_row;
  logic ended, start_softmax, softmax_busy, softmax_ended, malformed, outside_input;

  npu_sequencer #(
      .LANES(LANES)
  ) u_sequencer (
      .clk_i,
      .rst_ni,
      .command_i,
      .start_i,
      .ended_o     (ended),
      .softmax_o   (start_softmax),
      .fault_o     (malformed),
      .step_o      (first_step),
      .window_o    (sequenced_window),
      .weight_row_o(weight_row)
  );

  logic [64*LANES-1:0] operands, weights;

  npu_gather #(
      .LANES           (LANES),
      .WORD_BYTES      (WORD_BYTES),
      .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES)
  ) u_gather (
      .clk_i,
      .command_i,
      .window_i(softmax_busy ? softmax_window : sequenced_window),
      .fault_o (outside_input),
      .read_o,
      .read_addresses_o,
      .read_length_o,
      .read_data_i,
      .operands_o(operands)
  );

  // The steps, as they go down the pipeline

  step_t at_words, at_row, at_operands, at_products, at_dots, at_sums, at_scaled, at_clamped, at_table_words;
  step_t to_scale, to_clamp, to_look_up, to_write;
  logic read_partial, write_partial, scale, squares, softmaxes, goes_round, unused_bits;
  logic uses_table, uses_table_q, writes_entries_q;

  assign at_words = g_stage[WORDS].step_q;
  assign at_row = g_stage[ROW].step_q;
  assign at_operands = g_stage[OPERANDS].step_q;
  assign at_products = g_stage[PRODUCTS].step_q;
  assign at_dots = g_stage[DOTS].step_q;
  assign at_sums = g_stage[SUMS].step_q;
  assign at_scaled = g_stage[SCALED].step_q;
  assign at_clamped = g_stage[CLAMPED].step_q;
  assign at_table_words = g_stage[TABLE_WORDS].step_q;
  assign unused_bits = ^{at_words, at_row, at_operands, at_products, at_dots, to_write};

  assign multiplying_o = at_operands.multiply;
  assign read_partial = at_operands.first && command_i.resume;
  assign write_partial = at_sums.last && command_i.suspend;
  assign scale = at_sums.last && !command_i.suspend;
  assign squares = command_i.formula == FORMULA_SQUARED_DIFFERENCE;
  assign softmaxes = command_i.mode == MODE_SOFTMAX;
  assign uses_table = command_i.use_table && !softmaxes;

  // A pair's second term comes back as their total. `factor` marks one that is being squared.
  function automatic step_t next_trip(step_t step);
    step.factor = step.addend && squares;
    step.addend = 1'b0;
    return step;
  endfunction

  // Only finished sums go on.
  assign goes_round = at_scaled.addend || at_scaled.factor;
  assign to_scale = goes_round ? next_trip(at_scaled) : scale ? at_sums : softmax_step.last ? softmax_step : '0;
  assign to_clamp = goes_round || at_scaled.augend ? '0 : at_scaled;
  assign to_look_up = uses_table_q ? at_clamped : '0;
  assign to_write = at_table_words.last ? at_table_words : at_scaled;

  for (genvar stage = ADDRESSES; stage <= TABLE_WORDS; stage++) begin : g_stage
    step_t step_d, step_q;
    if (stage == ADDRESSES) begin : g_first
      assign step_d = first_step;
    end else begin : g_next
      assign step_d = stage == SUMS + 1 ? to_scale : stage == CLAMPED ? to_clamp :
          stage == CLAMPED + 1 ? to_look_up : g_stage[stage-1].step_q;
    end
    always_ff @(posedge clk_i) step_q <= rst_ni ? step_d : '0;
  end

  logic [WORDS*ROW_BITS-1:0] weight_rows_q;
  logic [PARTIAL_BITS:0] read_partial_q, write_partial_q;
  logic [7:0] weight_limit_q, operand_limit_q;
  logic [4:0] draining_q, trips;

  assign trips = squares ? 5'd2 : 5'(command_i.formula >= FORMULA_ADD && command_i.formula != FORMULA_MULTIPLY);

  always_ff @(posedge clk_i) begin
    weight_rows_q <= {weight_rows_q[(WORDS-1)*ROW_BITS-1:0], weight_row[ROW_BITS-1:0]};
    weight_limit_q <= at_row.ones ? '1 : command_i.weight_limit;
    operand_limit_q <= at_row.second ? command_i.weight_limit : command_i.input_limit;
    uses_table_q <= uses_table;
    if (read_partial) read_partial_q <= read_partial_q + 1'b1;
    if (write_partial) write_partial_q <= write_partial_q + 1'b1;
    if (start_i) {read_partial_q, write_partial_q} <= '0;

    // The command may change once the last result is clamped.
    if (draining_q != 0) draining_q <= draining_q - 1'b1;
    if (ended) draining_q <= 5'(SCALED - WINDOW) + (trips << $clog2(TRIP));
    if (softmax_ended) draining_q <= 5'(TRIP);
    if (!rst_ni) draining_q <= '0;
  end

  assign done_o = draining_q == 1;

  logic [COUNT_BITS:0] written_end_q;
  logic outside_weights, outside_output, outside_partials;

  assign outside_weights = (first_step.weights || first_step.fill) && 32'(weight_row) >= WEIGHT_ROWS;
  assign outside_output = 32'(written_end_q) > SCRATCHPAD_BYTES;
  assign outside_partials = read_partial && read_partial_q[PARTIAL_BITS] ||
      write_partial && write_partial_q[PARTIAL_BITS];

  always_ff @(posedge clk_i) begin
    written_end_q <= at_scaled.written == 0 ? '0 : at_scaled.destination + 21'(at_scaled.written);
    fault_o <= rst_ni && (malformed || outside_input || read_conflict_i ||
                          outside_weights || outside_output || outside_partials);
  end

  // The lanes

  npu_weights #(
      .LANES(LANES),
      .ROWS (WEIGHT_ROWS)
  ) u_weights (
      .clk_i,
      .load_valid_i,
      .load_address_i,
      .load_beat_i,
      .load_ready_o,
      .operands_i    (operands),
      .fill_i        (at_operands.fill),
      .fill_index_i  (at_operands.destination),
      .read_i        (at_words.weights),
      .read_row_i    (weight_rows_q[(WORDS-1)*ROW_BITS+:ROW_BITS]),
      .take_row_i    (at_row.weights),
      .take_ones_i   (at_row.ones),
      .take_factors_i(at_operands.factor),
      .weights_o     (weights)
  );

  logic [32*LANES-1:0] sums;

  npu_macs #(
      .LANES   (LANES),
      .PARTIALS(PARTIALS)
  ) u_macs (
      .clk_i,
      .command_i,
      .weights_i      (weights),
      .operands_i     (operands),
      .weight_limit_i (weight_limit_q),
      .operand_limit_i(operand_limit_q),
      .clear_biases_i (start_i),
      .take_biases_i  (at_operands.biases),
      .take_headers_i (at_operands.scales && !command_i.biased),
      .multiply_i     (at_operands.multiply),
      .reduce_i       (at_products.multiply),
      .prepare_i      (at_products.first),
      .accumulate_i   (at_dots.multiply),
      .restart_i      (at_dots.first),
      .shift_i        (at_dots.shift),
      .read_partial_i (read_partial),
      .read_index_i   (read_partial_q[PARTIAL_BITS-1:0]),
      .write_partial_i(write_partial),
      .write_index_i  (write_partial_q[PARTIAL_BITS-1:0]),
      .sums_o         (sums)
  );

  logic [32*SLOTS-1:0] lent_values, lent_factors, lent_products;
  logic [8*LANES-1:0] clamped, entries;
  logic [8*SLOTS-1:0] distances;
  logic [5:0] lent_shift;
  logic lend, look_up_distances;

  npu_requantizer #(
      .LANES(LANES)
  ) u_requantizer (
      .clk_i,
      .rst_ni,
      .command_i,
      .take_headers_i(at_operands.scales),
      .headers_i     (weights),
      .valid_i       (scale),
      .augend_i      (at_dots.augend),
      .addend_i      (at_dots.addend),
      .sums_i        (sums),
      .lend_i        (lend),
      .lent_values_i (lent_values),
      .lent_factors_i(lent_factors),
      .lent_shift_i  (lent_shift),
      .scaled_o      (lent_products),
      .results_o     (clamped)
  );

  npu_tables #(
      .LANES(LANES)
  ) u_tables (
      .clk_i,
      .softmax_i    (softmaxes),
      .write_i      (at_operands.entries),
      .write_index_i(at_operands.destination[6:0]),
      .row_i        (weights),
      .read_i       (to_look_up.last || look_up_distances),
      .results_i    (clamped),
      .distances_i  (distances),
      .entries_o    (entries)
  );

  npu_softmax #(
      .LANES(LANES)
  ) u_softmax (
      .clk_i,
      .rst_ni,
      .command_i,
      .start_i    (start_softmax),
      .busy_o     (softmax_busy),
      .ended_o    (softmax_ended),
      .window_o   (softmax_window),
      .operands_i (operands),
      .look_up_o  (look_up_distances),
      .distances_o(distances),
      .powers_i   (entries),
      .multiply_o (lend),
      .values_o   (lent_values),
      .factors_o  (lent_factors),
      .shift_o    (lent_shift),
      .products_i (lent_products),
      .step_o     (softmax_step)
  );

  // The write is chosen a cycle ahead of its data, since the scratchpad has much to do with it.
  always_ff @(posedge clk_i) begin
    writes_entries_q <= rst_ni && at_table_words.last;
    result_write_o <= rst_ni && (at_table_words.last || to_clamp.last && !uses_table);
    result_length_o <= to_write.written & length_t'(2 * LANES - 1);  // tells synthesis which bits are 0
    result_address_o <= to_write.destination;
  end

  assign result_o = writes_entries_q ? entries : clamped;

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && writes_entries_q && at_clamped.last) begin
      assert (uses_table_q) else $fatal(1, "two results are written at once");
    end
    if (rst_ni && start_i) assert (draining_q == 0) else $fatal(1, "a compute starts before the last is done");
  end
`endif
endmodule
