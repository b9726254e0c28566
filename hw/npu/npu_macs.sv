// The eight MACs and the accumulator of every lane, in three stages.
//
// Each stage is one loop over the lanes under one enable, on numbers a whole word wide. Synthesis
// trims the words to the bits in use, and a simulator turns the loops into vector instructions.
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

    input logic take_biases_i,  // from weights_i
    input logic multiply_i,
    input logic reduce_i,
    input logic prepare_i,      // choose what the next sum starts from
    input logic addend_i,       // with prepare_i: it is the second half of an add
    input logic accumulate_i,
    input logic restart_i,      // with accumulate_i: begin that sum

    input logic                        read_partial_i,   // a cycle before prepare_i
    input logic [$clog2(PARTIALS)-1:0] read_index_i,
    input logic                        write_partial_i,
    input logic [$clog2(PARTIALS)-1:0] write_index_i,

    output logic [32*LANES-1:0] sums_o
);
  // A quad is half a lane: the four MACs whose bytes share a word.
  localparam int QUADS = 2 * LANES;

  logic [32*QUADS-1:0] first_q, second_q, third_q, fourth_q;
  logic [32*LANES-1:0] dots_q, starts_q, biases_q, partials;
  logic unused_fields;

  assign unused_fields = ^command_i;

  function automatic int product(logic [7:0] operand, logic [7:0] weight);
    return int'(operand) * (int'(weight) - int'(command_i.weight_zero_point));
  endfunction

  function automatic int quad_sum(int quad);
    return first_q[32*quad+:32] + second_q[32*quad+:32] + third_q[32*quad+:32] + fourth_q[32*quad+:32];
  endfunction

  // A maximum is always of bytes.
  function automatic int joined(int sum, int dot);
    return command_i.mode != MODE_MAX ? sum + dot : sum[7:0] > dot[7:0] ? sum : dot;
  endfunction

  always_ff @(posedge clk_i) begin
    if (accumulate_i) begin : accumulate
      logic [32*LANES-1:0] earlier;
      earlier = restart_i ? starts_q : sums_o;
      for (int lane = 0; lane < LANES; lane++) begin
        sums_o[32*lane+:32] <= joined(earlier[32*lane+:32], dots_q[32*lane+:32]);
      end
    end

    if (prepare_i) begin
      if (addend_i) starts_q <= {LANES{32'(command_i.addend_bias)}};
      else starts_q <= command_i.resume ? partials : biases_q;
    end

    if (reduce_i) begin
      for (int lane = 0; lane < LANES; lane++) begin
        dots_q[32*lane+:32] <= quad_sum(2 * lane) + quad_sum(2 * lane + 1);
      end
    end

    if (multiply_i) begin
      for (int quad = 0; quad < QUADS; quad++) begin : multiply
        logic [31:0] operands, weights;
        operands = operands_i[32*quad+:32];
        weights  = weights_i[32*quad+:32];
        first_q[32*quad+:32]  <= product(operands[7:0], weights[7:0]);
        second_q[32*quad+:32] <= product(operands[15:8], weights[15:8]);
        third_q[32*quad+:32]  <= product(operands[23:16], weights[23:16]);
        fourth_q[32*quad+:32] <= product(operands[31:24], weights[31:24]);
      end
    end

    if (take_biases_i) begin
      for (int lane = 0; lane < LANES; lane++) biases_q[32*lane+:32] <= weights_i[64*lane+:32];
    end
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
endmodule
