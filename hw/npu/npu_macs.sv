// The eight MACs and the accumulator of every lane, in three stages.
//
// Operands and weights are differences of two bytes, kept modulo 256. Those above their limit are the
// negative ones. Each stage is a function that loops over the lanes, on numbers a whole word wide.
// Synthesis trims the words to the bits in use, and a simulator turns the loops into vector instructions.
module npu_macs
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4,
    parameter int PARTIALS = 16
) (
    input logic clk_i,

    input compute_t command_i,
    input logic [64*LANES-1:0] weights_i,
    input logic [64*LANES-1:0] operands_i,
    input logic [7:0] weight_limit_i,
    input logic [7:0] operand_limit_i,

    input logic clear_biases_i,
    input logic take_biases_i,   // from weights_i, which holds byte 0 of every lane's, then byte 1, and so on
    input logic take_headers_i,  // from weights_i, which holds a header for each lane
    input logic multiply_i,
    input logic reduce_i,
    input logic prepare_i,       // choose what the next sum starts from
    input logic accumulate_i,
    input logic restart_i,       // with accumulate_i: begin that sum
    input logic shift_i,         // with accumulate_i: first shift the sum left by a byte

    input logic                        read_partial_i,   // a cycle before prepare_i
    input logic [$clog2(PARTIALS)-1:0] read_index_i,
    input logic                        write_partial_i,
    input logic [$clog2(PARTIALS)-1:0] write_index_i,

    output logic [32*LANES-1:0] sums_o
);
  // A quad is half a lane: the four MACs whose bytes share a word.
  localparam int QUADS = 2 * LANES;
  localparam int SPLITS = most_splits(LANES);

  typedef logic [32*LANES-1:0] words_t;

  logic [32*QUADS-1:0] first_q, second_q, third_q, fourth_q;
  words_t dots_q, starts_q, biases_q, partials;
  logic unused_fields;

  assign unused_fields = ^command_i;

  function automatic int widened(word_t word, int place, logic [7:0] limit);
    word_t difference;
    difference = word >> 8 * place & 255;
    return {{24{int'(difference) > int'(limit)}}, difference[7:0]};
  endfunction

  // The products of the MACs that have this place in their quads.
  function automatic logic [32*QUADS-1:0] products(int place);
    for (int unsigned quad = 0; quad < QUADS; quad++) begin
      products[32*quad+:32] = widened(operands_i[32*quad+:32], place, operand_limit_i) *
          widened(weights_i[32*quad+:32], place, weight_limit_i);
    end
  endfunction

  // The quads are summed first, so that a simulator shuffles one vector of neighbours and not four.
  function automatic words_t dots();
    logic [32*QUADS-1:0] sums;
    for (int unsigned quad = 0; quad < QUADS; quad++) begin
      sums[32*quad+:32] = first_q[32*quad+:32] + second_q[32*quad+:32] + third_q[32*quad+:32] + fourth_q[32*quad+:32];
    end
    for (int unsigned lane = 0; lane < LANES; lane++) dots[32*lane+:32] = sums[32*2*lane+:32] + sums[32*(2*lane+1)+:32];
  endfunction

  // Extremes are always of single operands.
  function automatic int extreme(int so_far, int dot);
    logic greater;
    greater = signed'(dot[8:0]) > signed'(so_far[8:0]);
    return greater == (command_i.formula == FORMULA_MAX) ? dot : so_far;
  endfunction

  function automatic words_t accumulated();
    words_t earlier, terms;
    earlier = restart_i ? starts_q : sums_o;
    if (shift_i) for (int unsigned lane = 0; lane < LANES; lane++) earlier[32*lane+:32] = sums_o[32*lane+:32] << 8;
    terms = dots_q;
    // The first team gathers the others' sums.
    for (int unsigned split = 1; split <= SPLITS; split++) begin
      if (command_i.split >= 2'(split)) begin
        for (int unsigned lane = 0; lane < LANES >> split; lane++) begin
          terms[32*lane+:32] = terms[32*lane+:32] + terms[32*(lane+(LANES>>split))+:32];
        end
      end
    end
    if (command_i.formula == FORMULA_MAX || command_i.formula == FORMULA_MIN) begin
      for (int unsigned lane = 0; lane < LANES; lane++) begin
        accumulated[32*lane+:32] = extreme(earlier[32*lane+:32], dots_q[32*lane+:32]);
      end
    end else begin
      for (int unsigned lane = 0; lane < LANES; lane++) begin
        accumulated[32*lane+:32] = earlier[32*lane+:32] + terms[32*lane+:32];
      end
    end
  endfunction

  function automatic words_t row_biases();
    for (int unsigned lane = 0; lane < LANES; lane++) begin
      for (int unsigned i = 0; i < 4; i++) row_biases[32*lane+8*i+:8] = weights_i[8*(LANES*i+lane)+:8];
    end
  endfunction

  function automatic words_t header_biases();
    for (int unsigned lane = 0; lane < LANES; lane++) begin
      header_biases[32*lane+:32] = 32'(signed'(weights_i[64*lane+:27]));
    end
  endfunction

  always_ff @(posedge clk_i) begin
    if (accumulate_i) sums_o <= accumulated();
    if (prepare_i) starts_q <= command_i.resume ? partials : biases_q;
    if (reduce_i) dots_q <= dots();
    if (multiply_i) begin
      first_q  <= products(0);
      second_q <= products(1);
      third_q  <= products(2);
      fourth_q <= products(3);
    end
    if (clear_biases_i) biases_q <= '0;
    else if (take_biases_i) biases_q <= row_biases();
    else if (take_headers_i) biases_q <= header_biases();
  end

  npu_ram #(
      .WIDTH(32 * LANES),
      .DEPTH(PARTIALS)
  ) u_partials (
      .clk_i,
      .write_i        (write_partial_i),
      .write_enables_i(1'b1),
      .write_index_i,
      .write_data_i   (sums_o),
      .read_i         (read_partial_i),
      .read_index_i,
      .read_data_o    (partials)
  );

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (multiply_i) assert (!(take_biases_i || take_headers_i)) else $fatal(1, "biases are taken for weights");
    if (accumulate_i && shift_i) begin
      assert (!restart_i && command_i.formula == FORMULA_SUM) else $fatal(1, "there is no sum to shift");
    end
  end
`endif
endmodule
