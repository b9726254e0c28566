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

  // As in npu_macs, each stage is a function that loops over the lanes, with a whole word for each number.
  // Where a lane has several words, they lie LANES words apart, from these words on.
  localparam int unsigned LOW = 0, HIGH = LANES;
  localparam int unsigned VALUE = 0, FACTOR = LANES, SHIFTS = 2 * LANES;

  typedef logic [32*LANES-1:0] words_t;
  typedef logic [64*LANES-1:0] longs_t;
  typedef logic [96*LANES-1:0] operands_t;  // of the multipliers; bit 6 of a shift says to round once

  operands_t operands_q;
  longs_t scales_q, products_q, roundings_q, rounded_q;
  words_t product_shifts_q, rounded_shifts_q, scaled_q, augends_q;

  function automatic longs_t header_scales();
    for (int unsigned lane = 0; lane < LANES; lane++) begin
      {header_scales[32*(HIGH+lane)+:32], header_scales[32*(LOW+lane)+:32]} =
          64'(scale_of({headers_i[32*(2*lane+1)+:32], headers_i[32*2*lane+:32]}));
    end
  endfunction

  function automatic operands_t sums_to_scale(words_t sums);
    for (int unsigned lane = 0; lane < LANES; lane++) begin : shift_lane
      scale_t scale;
      scale = $bits(scale_t)'({scales_q[32*(HIGH+lane)+:32], scales_q[32*(LOW+lane)+:32]});
      if (!command_i.scaled) scale = common_q;
      sums_to_scale[32*(VALUE+lane)+:32]  = sums[32*lane+:32] << scale.left_shift;
      sums_to_scale[32*(FACTOR+lane)+:32] = 32'(scale.multiplier);
      sums_to_scale[32*(SHIFTS+lane)+:32] = 32'({scale.round_once, scale.right_shift});
    end
  endfunction

  function automatic operands_t totals_to_scale();
    logic subtracts;
    subtracts = command_i.formula == FORMULA_SUBTRACT || squares;
    for (int unsigned lane = 0; lane < LANES; lane++) begin : join_lane
      int joined;
      joined = augends_q[32*lane+:32] + (scaled_q[32*lane+:32] ^ {32{subtracts}}) + 32'(subtracts);
      totals_to_scale[32*(VALUE+lane)+:32] = joined;
      // A difference that is squared has 17 bits.
      totals_to_scale[32*(FACTOR+lane)+:32] = squares ? 32'(signed'(joined[17:0])) : 32'(command_i.scale.multiplier);
      totals_to_scale[32*(SHIFTS+lane)+:32] =
          squares ? '0 : 32'({command_i.scale.round_once, command_i.scale.right_shift});
    end
  endfunction

  function automatic longs_t products();
    for (int unsigned lane = 0; lane < LANES; lane++) begin : multiply_lane
      int value, factor;
      value = operands_q[32*(VALUE+lane)+:32];
      factor = operands_q[32*(FACTOR+lane)+:32];
      {products[32*(HIGH+lane)+:32], products[32*(LOW+lane)+:32]} = longint'(value) * longint'(factor);
    end
  endfunction

  function automatic longs_t roundings();
    for (int unsigned lane = 0; lane < LANES; lane++) begin : round_lane
      int value;
      logic [6:0] shift;
      value = operands_q[32*(VALUE+lane)+:32];
      shift = operands_q[32*(SHIFTS+lane)+:7];
      {roundings[32*(HIGH+lane)+:32], roundings[32*(LOW+lane)+:32]} = rounding(value < 0, shift[6], shift[5:0]);
    end
  endfunction

  function automatic longs_t rounded();
    for (int unsigned lane = 0; lane < LANES; lane++) begin
      {rounded[32*(HIGH+lane)+:32], rounded[32*(LOW+lane)+:32]} =
          {products_q[32*(HIGH+lane)+:32], products_q[32*(LOW+lane)+:32]} +
          {roundings_q[32*(HIGH+lane)+:32], roundings_q[32*(LOW+lane)+:32]};
    end
  endfunction

  function automatic words_t scaled();
    for (int unsigned lane = 0; lane < LANES; lane++) begin
      scaled[32*lane+:32] =
          shifted({rounded_q[32*(HIGH+lane)+:32], rounded_q[32*(LOW+lane)+:32]}, rounded_shifts_q[32*lane+:6]);
    end
  endfunction

  function automatic logic [8*LANES-1:0] results();
    words_t bytes;
    for (int unsigned lane = 0; lane < LANES; lane++) bytes[32*lane+:32] = 32'(clamped(scaled_q[32*lane+:32]));
    for (int unsigned four = 0; four < LANES / 4; four++) begin
      results[32*four+:32] = {bytes[128*four+96+:8], bytes[128*four+64+:8], bytes[128*four+32+:8], bytes[128*four+:8]};
    end
  endfunction

  assign scaled_o = scaled_q[32*SLOTS-1:0];

  always_ff @(posedge clk_i) begin
    if (valid_q[SCALE] && !(augend_q[SCALE] || total || square_q[SCALE])) results_o <= results();
    if (valid_q[ROUND]) scaled_q <= scaled();

    if (valid_q[MULTIPLY]) begin
      rounded_q <= rounded();
      rounded_shifts_q <= product_shifts_q;
    end

    if (valid_q[SHIFT]) begin
      products_q <= products();
      roundings_q <= roundings();
      product_shifts_q <= operands_q[32*SHIFTS+:32*LANES];
    end

    if (total) operands_q <= totals_to_scale();
    else if (valid_i || square_q[SCALE]) operands_q <= sums_to_scale(square_q[SCALE] ? scaled_q : sums_i);
    else if (lend_i) begin
      operands_q[32*VALUE+:32*SLOTS]  <= lent_values_i;
      operands_q[32*FACTOR+:32*SLOTS] <= lent_factors_i;
      operands_q[32*SHIFTS+:32*SLOTS] <= {SLOTS{32'(lent_shift_i)}};
    end

    if (augend_q[SCALE]) augends_q <= scaled_q;
    if (take_headers_i) scales_q <= header_scales();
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
