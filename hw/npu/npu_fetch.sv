// Reads the command stream ahead of need, and deals each command to the queue of its engine.
module npu_fetch
  import npu_isa_pkg::*;
  import npu_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    input logic [31:0] stream_address_i,
    input logic [31:0] stream_bytes_i,

    output logic   burst_valid_o,
    output burst_t burst_o,
    input  logic   burst_ready_i,

    input logic                 beat_valid_i,
    input logic [BEAT_BITS-1:0] beat_i,

    // Bits 0, 1 and 2 are for the load, compute and store queues.
    output logic [          2:0] push_o,
    output logic [BEAT_BITS-1:0] beat_o,
    input  logic [          2:0] full_i,

    output progress_t dealt_o,
    output logic      done_o,
    output logic      fault_o
);
  localparam int DEPTH = 64;
  localparam int BURST_BEATS = BURST_BYTES / BEAT_BYTES;

  logic [27:0] address_q, unrequested_q;
  // Beats asked for and not yet dealt. They all have room, so the read channel never waits here.
  logic [6:0] reserved_q;
  logic [4:0] burst_beats_q;
  logic offers_q, misaligned, requested, head_valid, pop, unused_full, unused_empty;

  assign misaligned = stream_address_i[7:0] != 0 || stream_bytes_i[3:0] != 0;
  assign burst_valid_o = rst_ni && offers_q;
  assign burst_o = {address_q, 4'(burst_beats_q - 1'b1), PLACE_FETCH, 1'b0, 4'd0, 4'd15, count_t'(0)};
  assign requested = burst_valid_o && burst_ready_i;

  always_ff @(posedge clk_i) begin
    // These two follow the counts a cycle late, so no burst is offered right after another.
    burst_beats_q <= unrequested_q < 28'(BURST_BEATS) ? unrequested_q[4:0] : 5'(BURST_BEATS);
    offers_q <= rst_ni && !requested && unrequested_q != 0 && reserved_q <= 7'(DEPTH - BURST_BEATS) &&
        !fault_o && !misaligned;
    if (!rst_ni) begin
      address_q <= stream_address_i[31:4];
      unrequested_q <= stream_bytes_i[31:4];
      reserved_q <= '0;
    end else begin
      if (requested) begin
        address_q <= address_q + 28'(BURST_BEATS);
        unrequested_q <= unrequested_q - 28'(burst_beats_q);
      end
      reserved_q <= reserved_q + (requested ? 7'(burst_beats_q) : '0) - 7'(pop);
    end
  end

  npu_fifo #(
      .WIDTH(BEAT_BITS),
      .DEPTH(DEPTH)
  ) u_fifo (
      .clk_i,
      .rst_ni,
      .push_i (beat_valid_i),
      .data_i (beat_i),
      .full_o (unused_full),
      .valid_o(head_valid),
      .data_o (beat_o),
      .pop_i  (pop),
      .empty_o(unused_empty)
  );

  typedef enum logic [1:0] {
    DECODE,  // the first beat of a command
    DEAL,  // its beats
    FAULTED
  } state_e;

  state_e state_d, state_q;
  command_t head;
  logic [2:0] queue_q, beats_left_q, ahead_q;
  logic exhausted, malformed, decoding, unused_report;

  assign head = beat_o[$bits(command_t)-1:0];
  assign unused_report = head.report;
  assign malformed = head.opcode == 0 || head.beats == 0 ||
      (head.opcode == ENGINE_COMPUTE ? head.beats > 3'(COMPUTE_BEATS) : head.beats > 3'(TRANSFER_BEATS));
  assign exhausted = unrequested_q == 0 && reserved_q == 0;
  assign push_o = pop ? queue_q : '0;
  assign fault_o = state_q == FAULTED;

  always_comb begin
    state_d = state_q;
    {decoding, pop, done_o} = '0;
    case (state_q)
      DECODE: begin
        done_o = exhausted;
        if (head_valid) begin
          decoding = 1'b1;
          if (malformed) state_d = FAULTED;
          else state_d = DEAL;
        end
      end
      DEAL: begin
        pop = head_valid && (queue_q & full_i) == '0;
        if (pop && beats_left_q == 1) state_d = DECODE;
        // A command may wait only for earlier ones, so no stream can deadlock.
        if (exhausted || ahead_q != '0) state_d = FAULTED;
      end
      default: state_d = FAULTED;
    endcase
    if (misaligned) state_d = FAULTED;
    if (!rst_ni) state_d = DECODE;
  end

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    if (pop) beats_left_q <= beats_left_q - 1'b1;
    if (decoding) begin
      beats_left_q <= head.beats;
      queue_q <= {head.opcode == ENGINE_STORE, head.opcode == ENGINE_COMPUTE, head.opcode == ENGINE_LOAD};
      if (head.opcode == ENGINE_LOAD) dealt_o.loads <= dealt_o.loads + 1'b1;
      if (head.opcode == ENGINE_COMPUTE) dealt_o.computes <= dealt_o.computes + 1'b1;
      if (head.opcode == ENGINE_STORE) dealt_o.stores <= dealt_o.stores + 1'b1;
      ahead_q <= {
        head.after_loads > dealt_o.loads,
        head.after_computes > dealt_o.computes,
        head.after_stores > dealt_o.stores
      };
    end
    if (!rst_ni) dealt_o <= '0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni) assert (reserved_q <= 7'(DEPTH)) else $fatal(1, "more beats are asked for than have room");
    if (rst_ni && beat_valid_i) assert (reserved_q != 0) else $fatal(1, "a command comes unasked");
  end
`endif
endmodule
