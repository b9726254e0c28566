// Brings loaded weights to the weight memory, a beat a cycle, and unpacks those that are packed.
//
// Packed weights are a row of 16-bit words. Eight words give the widths of the next 32 blocks, four
// bits each. A block is 16 signed bytes as one word for each bit of its width: first their signs, then
// their other bits from bit 0 up. The width 15 ends the load.
module npu_decoder
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int WEIGHT_BYTES = 4096
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic                 valid_i,
    input  logic                 packed_i,
    input  logic                 last_i,     // of its load
    input  count_t               address_i,  // of a packed load, only the first beat's counts
    input  logic [BEAT_BITS-1:0] beat_i,
    output logic                 ready_o,

    output logic                 valid_o,
    output count_t               address_o,
    output logic [BEAT_BITS-1:0] beat_o,
    input  logic                 ready_i,

    output logic finished_o,  // a packed load
    output logic fault_o,
    output logic idle_o
);
  localparam logic [3:0] WORDS = 4'd8, END = 4'd15;

  typedef enum logic [1:0] {
    IDLE,
    WIDTHS,
    BLOCKS,
    FAULTED
  } state_e;

  state_e state_d, state_q;
  logic [BEAT_BITS-1:16] held_q;  // the last beat taken, whose first word is always used up
  logic [2:0] spare_q;  // how many of its words are not
  logic [3:0] needed_q;  // how many words the next take uses
  logic hungry_q;  // whether that is more than are spare; known a cycle ahead, since ready_o depends on it
  logic [BEAT_BITS-5:0] later_widths_q;
  logic [BEAT_BITS-1:0] planes_q;
  logic [3:0] width_q;
  logic [4:0] block_q;
  count_t next_address_q;
  logic ends, takes_words, takes_plain, malformed, took_last_q, planes_valid_q;

  assign ends = state_q == BLOCKS && needed_q == END;
  assign takes_words = (state_q == WIDTHS || state_q == BLOCKS) && !ends && ready_i &&
      (!hungry_q || valid_i && !took_last_q);
  assign takes_plain = state_q == IDLE && valid_i && !packed_i && ready_i;
  assign malformed = ends ? !took_last_q : needed_q > WORDS || hungry_q && took_last_q;
  assign ready_o = takes_plain || takes_words && hungry_q;
  assign idle_o = state_q == IDLE;
  assign fault_o = state_q == FAULTED;

  always_comb begin
    state_d = state_q;
    case (state_q)
      IDLE: if (valid_i && packed_i && ready_i) state_d = WIDTHS;
      WIDTHS:
      if (malformed) state_d = FAULTED;
      else if (takes_words) state_d = BLOCKS;
      BLOCKS:
      if (malformed || planes_valid_q && 32'(next_address_q) >= WEIGHT_BYTES) state_d = FAULTED;
      else if (ends && ready_i) state_d = IDLE;
      else if (takes_words && block_q == '1) state_d = WIDTHS;
      default: state_d = FAULTED;
    endcase
    if (!rst_ni) state_d = IDLE;
  end

  // Each of four bits becomes the lowest bit of a byte.
  function automatic word_t spread(logic [3:0] bits);
    return (word_t'(bits) | word_t'(bits) << 7 | word_t'(bits) << 14 | word_t'(bits) << 21) & 32'h0101_0101;
  endfunction

  function automatic logic [BEAT_BITS-1:0] unpacked(logic [BEAT_BITS-1:0] planes, logic [3:0] width);
    logic [BEAT_BITS-1:0] full;
    logic [15:0] signs;
    signs = width == 0 ? '0 : planes[15:0];
    full = {8{signs}};
    for (int plane = 0; plane < 7; plane++) begin
      if (width > 4'(plane + 1)) full[16*plane+:16] = planes[16*(plane+1)+:16];
    end
    for (int four = 0; four < BEAT_BYTES / 4; four++) begin : transpose
      word_t bytes;
      bytes = '0;
      for (int plane = 0; plane < 8; plane++) bytes |= spread(full[16*plane+4*four+:4]) << plane;
      unpacked[32*four+:32] = bytes;
    end
  endfunction

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    finished_o <= state_q == BLOCKS && state_d == IDLE && rst_ni;

    if (ready_i) begin
      planes_valid_q <= takes_words && state_q == BLOCKS;
      valid_o <= planes_valid_q || takes_plain;
      if (planes_valid_q) begin
        beat_o <= unpacked(planes_q, width_q);
        address_o <= next_address_q;
        next_address_q <= next_address_q + count_t'(BEAT_BYTES);
      end else if (takes_plain) begin
        beat_o <= beat_i;
        address_o <= address_i;
      end
    end

    if (state_q == IDLE) begin
      next_address_q <= address_i;
      {spare_q, block_q, took_last_q} <= '0;
      {needed_q, hungry_q} <= {WORDS, 1'b1};
    end else if (takes_words) begin : take
      logic [2*BEAT_BITS-17:0] window;
      logic [BEAT_BITS-1:0] words;
      logic [2:0] spare;
      window = {beat_i, held_q};
      words  = window[{1'b0, ~spare_q, 4'd0}+:BEAT_BITS];
      spare  = spare_q - needed_q[2:0];
      {planes_q, width_q, spare_q} <= {words, needed_q, spare};
      if (state_q == WIDTHS) begin
        {later_widths_q, needed_q} <= words;
        hungry_q <= words[3:0] > {1'b0, spare_q};  // eight words leave as many spare as before
      end else begin
        block_q <= block_q + 1'b1;
        later_widths_q <= later_widths_q >> 4;
        needed_q <= block_q == '1 ? WORDS : later_widths_q[3:0];
        hungry_q <= block_q == '1 || later_widths_q[3:0] > {1'b0, spare};
      end
      if (hungry_q) {took_last_q, held_q} <= {last_i, beat_i[BEAT_BITS-1:16]};
    end

    if (!rst_ni) {planes_valid_q, valid_o} <= '0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && !idle_o) begin
      assert (hungry_q == needed_q > {1'b0, spare_q}) else $fatal(1, "the spare words are misjudged");
    end
    if (rst_ni && takes_plain) assert (!planes_valid_q) else $fatal(1, "a plain beat meets an unpacked one");
    if (rst_ni && ready_o) assert (packed_i == !idle_o) else $fatal(1, "a beat joins the wrong load");
  end
`endif
endmodule
