// TFLite's scaling of a 32-bit sum, in four stages around one multiplier.
module npu_requantizer
  import npu_isa_pkg::*;
(
    input logic clk_i,

    input  logic        [ 3:0] advance_i,  // bit n: stage n takes a value in this cycle
    input  logic        [31:0] value_i,
    input  scale_t             scale_i,
    output logic signed [31:0] scaled_o    // saturated
);
  logic signed [31:0] value_q;
  logic [30:0] multiplier_q;
  logic round_once_q;
  logic [5:0] value_shift_q, product_shift_q, rounded_shift_q;
  logic signed [63:0] product_q, rounding_q, rounded_q;

  // What to add before the one shift. Rounding at bit 31 first moves the tie by 2**30, away from zero.
  function automatic logic signed [63:0] rounding(logic negative, logic once, logic [5:0] shift);
    logic signed [63:0] half;
    half = 64'd1 << shift >> 1;
    if (once) return half - 64'(negative);
    if (shift <= 31) return half;
    return negative ? half - 64'sd1073741824 : half + 64'sd1073741824;
  endfunction

  function automatic logic signed [31:0] saturated(logic signed [63:0] wide);
    return wide[63:31] == {33{wide[63]}} ? wide[31:0] : {wide[63], {31{!wide[63]}}};
  endfunction

  always_ff @(posedge clk_i) begin
    if (advance_i[3]) scaled_o <= saturated(rounded_q >>> rounded_shift_q);
    if (advance_i[2]) begin
      rounded_q <= product_q + rounding_q;
      rounded_shift_q <= product_shift_q;
    end
    if (advance_i[1]) begin
      product_q <= 64'(value_q) * 64'(signed'({1'b0, multiplier_q}));
      rounding_q <= rounding(value_q[31], round_once_q, value_shift_q);
      product_shift_q <= value_shift_q;
    end
    if (advance_i[0]) begin
      value_q <= value_i << scale_i.left_shift;
      multiplier_q <= scale_i.multiplier;
      value_shift_q <= scale_i.right_shift;
      round_once_q <= scale_i.round_once;
    end
  end
endmodule
