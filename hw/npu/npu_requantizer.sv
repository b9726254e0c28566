// TFLite's scaling and clamping of every lane's sum, in five stages around one multiplier a lane.
//
// A pair's two terms are scaled as the command says. Their total then goes round again, four cycles
// after the second term came in, and a squared difference once more. Those slots must be empty.
module npu_requantizer
  import npu_isa_pkg::*;
#(
    parameter int LANES = 4,
    localparam int SLOTS = LANES / SOFTMAX_LANES
) (
    input logic clk_i,
    input logic rst_ni,

    input compute_t command_i,

    input logic                take_headers_i,
    input logic [64*LANES-1:0] headers_i,

    input logic                augend_i,  // these two come a cycle before their sums
    input logic                addend_i,
    input logic                valid_i,
    input logic [32*LANES-1:0] sums_i,

    // The softmax borrows the first lanes' multipliers, and rounds twice.
    input logic                lend_i,
    input logic [32*SLOTS-1:0] lent_values_i,
    input logic [32*SLOTS-1:0] lent_factors_i,
    input logic [         5:0] lent_shift_i,

    output logic [32*SLOTS-1:0] scaled_o,  // four cycles after they came in
    output logic [ 8*LANES-1:0] results_o  // five cycles after a sum last came in
);
  localparam int SHIFT = 0, MULTIPLY = 1, ROUND = 2, SCALE = 3;

  // Bit n says what the registers of stage n hold.
  logic [SCALE:SHIFT] valid_q, augend_q, addend_q, square_q;
  scale_t common_q;  // the scale of the sums that come in, unless each lane has its own
  logic takes_augend_q, takes_addend_q, total, squares, unused_bits;

  assign total = addend_q[SCALE];
  assign squares = command_i.formula == FORMULA_SQUARED_DIFFERENCE;
  assign unused_bits = ^{command_i, headers_i};

  always_ff @(posedge clk_i) begin
    common_q <= augend_i ? command_i.first_scale : addend_i ? command_i.second_scale : command_i.scale;
    {takes_augend_q, takes_addend_q} <= rst_ni ? {augend_i, addend_i} : '0;
    valid_q  <= {valid_q[ROUND:SHIFT], valid_i || total || square_q[SCALE] || lend_i};
    augend_q <= {augend_q[ROUND:SHIFT], takes_augend_q};
    addend_q <= {addend_q[ROUND:SHIFT], takes_addend_q};
    square_q <= {square_q[ROUND:SHIFT], total && squares};
    if (!rst_ni) {valid_q, augend_q, addend_q, square_q} <= '0;
  end

  function automatic scale_t scale_of(header_t header);
    logic [5:0] right_shift;
    logic [4:0] left_shift;
    logic unused_bias;
    unused_bias = ^header.bias;
    right_shift = 6'd31 - header.shift;
    left_shift = '0;
    if (!command_i.scale.round_once && !header.shift[5]) {right_shift, left_shift} = {6'd31, header.shift[4:0]};
    return {command_i.scale.round_once, right_shift, left_shift, header.multiplier};
  endfunction

  // What to add before the one shift. Rounding at bit 31 first moves the tie by 2**30, away from zero.
  // Masks stand in for the subtractions, which would each be a carry chain of 64 bits.
  function automatic longint rounding(logic negative, logic once, logic [5:0] shift);
    logic [63:0] half, below_half;
    half = 64'd1 << shift >> 1;
    below_half = ~({64{1'b1}} << shift) >> 1;
    if (once) return negative ? below_half : half;
    if (!shift[5]) return half;
    return negative ? below_half & ~64'h3fff_ffff : half | 64'h4000_0000;
  endfunction

  // A result that 32 bits cannot hold keeps its sign and stays large, which is all that the clamp needs.
  function automatic int shifted(longint wide, logic [5:0] shift);
    logic [30:0] narrow;
    logic [31:0] lost;
    narrow = 31'(wide >>> shift);
    lost = (wide[62:31] ^ {32{wide[63]}}) & ({32{1'b1}} << shift);
    return {wide[63], lost == '0 ? narrow[30] : !wide[63], narrow[29:0]};
  endfunction

  function automatic logic [7:0] clamped(int value);
    logic near, below, above;
    near  = value[31:8] == {24{value[31]}};
    below = near ? signed'(value[8:0]) < command_i.minimum : value[31];
    above = !near || signed'(value[8:0]) > command_i.maximum;
    if (below) return command_i.minimum[7:0] + command_i.output_zero_point;
    if (above) return command_i.maximum[7:0] + command_i.output_zero_point;
    return value[7:0] + command_i.output_zero_point;
  endfunction

  logic [64*LANES-1:0] scales_q, products_q, roundings_q, rounded_q;
  logic [32*LANES-1:0] values_q, factors_q, scaled_q, augends_q;
  logic [8*LANES-1:0] value_shifts_q, product_shifts_q, rounded_shifts_q;  // bit 6 says to round once

  assign scaled_o = scaled_q[32*SLOTS-1:0];

  always_ff @(posedge clk_i) begin
    if (valid_q[SCALE] && !(augend_q[SCALE] || total || square_q[SCALE])) begin
      for (int lane = 0; lane < LANES; lane++) results_o[8*lane+:8] <= clamped(scaled_q[32*lane+:32]);
    end

    if (valid_q[MULTIPLY]) begin
      for (int lane = 0; lane < LANES; lane++) begin
        rounded_q[64*lane+:64] <= products_q[64*lane+:64] + roundings_q[64*lane+:64];
      end
    end

    if (valid_q[SHIFT]) begin
      for (int lane = 0; lane < LANES; lane++) begin : multiply
        int value, factor;
        value  = values_q[32*lane+:32];
        factor = factors_q[32*lane+:32];
        products_q[64*lane+:64]  <= longint'(value) * longint'(factor);
        roundings_q[64*lane+:64] <= rounding(value < 0, value_shifts_q[8*lane+6], value_shifts_q[8*lane+:6]);
      end
    end

    if (total) begin : join_terms
      logic subtracts;
      subtracts = command_i.formula == FORMULA_SUBTRACT || squares;
      for (int lane = 0; lane < LANES; lane++) begin : join_lane
        int joined;
        joined = augends_q[32*lane+:32] + (scaled_q[32*lane+:32] ^ {32{subtracts}}) + 32'(subtracts);
        values_q[32*lane+:32] <= joined;
        // A difference that is squared has 17 bits.
        factors_q[32*lane+:32] <= squares ? 32'(signed'(joined[17:0])) : 32'(command_i.scale.multiplier);
      end
      value_shifts_q <= squares ? '0 : {LANES{1'b0, command_i.scale.round_once, command_i.scale.right_shift}};
    end else if (valid_i || square_q[SCALE]) begin : shift_sums
      logic [32*LANES-1:0] sums;
      sums = square_q[SCALE] ? scaled_q : sums_i;
      for (int lane = 0; lane < LANES; lane++) begin : shift_lane
        scale_t scale;
        scale = command_i.scaled ? scales_q[64*lane+:$bits(scale_t)] : common_q;
        values_q[32*lane+:32] <= sums[32*lane+:32] << scale.left_shift;
        factors_q[32*lane+:32] <= 32'(scale.multiplier);
        value_shifts_q[8*lane+:8] <= {1'b0, scale.round_once, scale.right_shift};
      end
    end else if (lend_i) begin
      values_q[32*SLOTS-1:0] <= lent_values_i;
      factors_q[32*SLOTS-1:0] <= lent_factors_i;
      value_shifts_q[8*SLOTS-1:0] <= {SLOTS{2'b00, lent_shift_i}};
    end

    if (augend_q[SCALE]) augends_q <= scaled_q;

    if (valid_q[ROUND]) begin
      for (int lane = 0; lane < LANES; lane++) begin
        scaled_q[32*lane+:32] <= shifted(rounded_q[64*lane+:64], rounded_shifts_q[8*lane+:6]);
      end
    end
    if (valid_q[MULTIPLY]) rounded_shifts_q <= product_shifts_q;
    if (valid_q[SHIFT]) product_shifts_q <= value_shifts_q;

    if (take_headers_i) begin
      for (int lane = 0; lane < LANES; lane++) scales_q[64*lane+:64] <= 64'(scale_of(headers_i[64*lane+:64]));
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni) begin
      assert (3'(valid_i) + 3'(total) + 3'(square_q[SCALE]) + 3'(lend_i) <= 1)
      else $fatal(1, "two sums meet at the requantizer");
    end
  end
`endif
endmodule
