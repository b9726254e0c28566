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
  logic [BEAT_BITS-1:0] widths_q, planes_q;
  logic [2:0] spare_q;  // how many of its words are not
  logic [3:0] needed, width_q;
  logic [4:0] block_q;
  count_t next_address_q;
  logic ends, hungry, takes_words, takes_plain, malformed, took_last_q, planes_valid_q;

  assign needed = state_q == WIDTHS ? WORDS : widths_q[3:0];
  assign ends = state_q == BLOCKS && needed == END;
  assign hungry = needed > {1'b0, spare_q};
  assign takes_words = (state_q == WIDTHS || state_q == BLOCKS) && !ends && ready_i &&
      (!hungry || valid_i && !took_last_q);
  assign takes_plain = state_q == IDLE && valid_i && !packed_i && ready_i;
  assign malformed = ends ? !took_last_q : needed > WORDS || hungry && took_last_q;
  assign ready_o = takes_plain || takes_words && hungry;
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

  function automatic logic [BEAT_BITS-1:0] unpacked(logic [BEAT_BITS-1:0] planes, logic [3:0] width);
    logic [BEAT_BITS-1:0] full;
    logic [15:0] signs;
    signs = width == 0 ? '0 : planes[15:0];
    full = {8{signs}};
    for (int plane = 0; plane < 7; plane++) begin
      if (width > 4'(plane + 1)) full[16*plane+:16] = planes[16*(plane+1)+:16];
    end
    for (int i = 0; i < BEAT_BYTES; i++) begin
      unpacked[8*i+:8] = {
        full[112+i], full[96+i], full[80+i], full[64+i], full[48+i], full[32+i], full[16+i], full[i]
      };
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
    end else if (takes_words) begin : take
      logic [2*BEAT_BITS-17:0] window;
      logic [BEAT_BITS-1:0] words;
      window = {beat_i, held_q};
      words  = window[{1'b0, ~spare_q, 4'd0}+:BEAT_BITS];
      planes_q <= words;
      width_q <= needed;
      widths_q <= state_q == WIDTHS ? words : widths_q >> 4;
      if (state_q == BLOCKS) block_q <= block_q + 1'b1;
      spare_q <= spare_q - needed[2:0];
      if (hungry) {took_last_q, held_q} <= {last_i, beat_i[BEAT_BITS-1:16]};
    end

    if (!rst_ni) {planes_valid_q, valid_o} <= '0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && takes_plain) assert (!planes_valid_q) else $fatal(1, "a plain beat meets an unpacked one");
    if (rst_ni && ready_o) assert (packed_i == !idle_o) else $fatal(1, "a beat joins the wrong load");
  end
`endif
endmodule
