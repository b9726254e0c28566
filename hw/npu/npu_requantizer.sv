// TFLite's scaling and clamping of every lane's sum, in five stages around one multiplier a lane.
module npu_requantizer
  import npu_isa_pkg::*;
#(
    parameter int LANES = 4
) (
    input logic clk_i,

    input compute_t command_i,

    input logic                take_scales_i,
    input logic [64*LANES-1:0] scales_i,

    // The first two sums of an add are scaled as the command says. Then their total goes round again,
    // with no left shift, in the slot after the next add's second sum, which must be empty.
    input logic                valid_i,
    input logic                augend_i,
    input logic                addend_i,
    input logic [32*LANES-1:0] sums_i,

    output logic [8*LANES-1:0] results_o  // five cycles after a sum, or nine after an add's second
);
  localparam int SHIFT = 0, MULTIPLY = 1, ROUND = 2, SCALE = 3;

  // Bit n says what the registers of stage n hold.
  logic [SCALE:SHIFT] valid_q, augend_q, addend_q;
  logic again, unused_bits;

  assign again = addend_q[SCALE];
  assign unused_bits = ^{command_i, scales_i};

  always_ff @(posedge clk_i) begin
    valid_q  <= {valid_q[ROUND:SHIFT], valid_i || again};
    augend_q <= {augend_q[ROUND:SHIFT], augend_i};
    addend_q <= {addend_q[ROUND:SHIFT], addend_i};
  end

  // What to add before the one shift. Rounding at bit 31 first moves the tie by 2**30, away from zero.
  function automatic longint rounding(logic negative, logic once, logic [5:0] shift);
    longint half;
    half = 64'd1 << shift >> 1;
    if (once) return half - 64'(negative);
    if (shift <= 31) return half;
    return negative ? half - 64'd1073741824 : half + 64'd1073741824;
  endfunction

  function automatic int saturated(longint wide);
    return wide[63:31] == {33{wide[63]}} ? wide[31:0] : {wide[63], {31{!wide[63]}}};
  endfunction

  function automatic logic [7:0] clamped(int value);
    logic signed [9:0] near;
    near = value[31:9] == {23{value[31]}} ? value[9:0] : {value[31], {9{!value[31]}}};
    if (near < 10'(command_i.minimum)) return command_i.minimum[7:0] + command_i.output_zero_point;
    if (near > 10'(command_i.maximum)) return command_i.maximum[7:0] + command_i.output_zero_point;
    return value[7:0] + command_i.output_zero_point;
  endfunction

  logic [64*LANES-1:0] scales_q, products_q, roundings_q, rounded_q;
  logic [32*LANES-1:0] values_q, factors_q, scaled_q, augends_q;
  logic [8*LANES-1:0] value_shifts_q, product_shifts_q, rounded_shifts_q;

  always_ff @(posedge clk_i) begin
    if (valid_q[SCALE] && !augend_q[SCALE] && !again) begin
      for (int lane = 0; lane < LANES; lane++) results_o[8*lane+:8] <= clamped(scaled_q[32*lane+:32]);
    end

    if (valid_q[ROUND]) begin
      for (int lane = 0; lane < LANES; lane++) begin
        scaled_q[32*lane+:32] <= saturated(signed'(rounded_q[64*lane+:64]) >>> rounded_shifts_q[8*lane+:8]);
      end
    end

    if (valid_q[MULTIPLY]) begin
      for (int lane = 0; lane < LANES; lane++) begin
        rounded_q[64*lane+:64] <= products_q[64*lane+:64] + roundings_q[64*lane+:64];
      end
      rounded_shifts_q <= product_shifts_q;
    end

    if (valid_q[SHIFT]) begin
      for (int lane = 0; lane < LANES; lane++) begin : multiply
        int value;
        logic [31:0] factor;  // round_once, then the multiplier
        value  = values_q[32*lane+:32];
        factor = factors_q[32*lane+:32];
        products_q[64*lane+:64]  <= longint'(value) * longint'(factor[30:0]);
        roundings_q[64*lane+:64] <= rounding(value < 0, factor[31], value_shifts_q[8*lane+:6]);
      end
      product_shifts_q <= value_shifts_q;
    end

    if (valid_i || again) begin
      for (int lane = 0; lane < LANES; lane++) begin : shift
        scale_t scale;
        scale = scales_q[64*lane+:$bits(scale_t)];
        if (augend_i) scale = command_i.input_scale;
        if (addend_i) scale = command_i.addend_scale;
        values_q[32*lane+:32] <=
            again ? augends_q[32*lane+:32] + scaled_q[32*lane+:32] : sums_i[32*lane+:32] << scale.left_shift;
        factors_q[32*lane+:32] <= {scale.round_once, scale.multiplier};
        value_shifts_q[8*lane+:8] <= 8'(scale.right_shift);
      end
    end

    if (augend_q[SCALE]) augends_q <= scaled_q;
    if (take_scales_i) scales_q <= scales_i;
  end
endmodule
