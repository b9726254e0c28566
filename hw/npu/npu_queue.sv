// One engine's commands. While one runs and is reported, the next is gathered and waits for those
// that it follows.
module npu_queue
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int BEATS = 2,
    parameter int WIDTH = 256  // of a command, without the bits that fill up its last beat
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic                 push_i,
    input  logic [BEAT_BITS-1:0] beat_i,
    output logic                 full_o,

    input progress_t finished_i,

    output logic [WIDTH-1:0] command_o,  // steady from start_o until done_i
    output logic             start_o,
    input  logic             done_i,

    output logic report_o,
    input  logic report_granted_i,

    output logic awaits_command_o,
    output logic awaits_load_o,
    output logic awaits_store_o
);
  typedef enum logic [1:0] {
    FIRST_BEAT,
    LATER_BEATS,
    WAIT,  // for the commands that it follows
    READY
  } next_state_e;

  typedef enum logic [1:0] {
    IDLE,
    RUN,
    REPORT
  } state_e;

  next_state_e next_state_d, next_state_q;
  state_e state_d, state_q;
  logic [2:0] gathered_q;
  logic [BEATS*BEAT_BITS-1:0] beats_q;
  logic [BEAT_BITS-1:0] head;
  logic head_valid, pop, empty, starts, needs_load, needs_compute, needs_store, unused_bits;
  command_t arriving, next, running;

  npu_fifo #(
      .WIDTH(BEAT_BITS),
      .DEPTH(32)
  ) u_fifo (
      .clk_i,
      .rst_ni,
      .push_i,
      .data_i (beat_i),
      .full_o,
      .valid_o(head_valid),
      .data_o (head),
      .pop_i  (pop),
      .empty_o(empty)
  );

  assign arriving = head[$bits(command_t)-1:0];
  assign next = beats_q[$bits(command_t)-1:0];
  assign running = command_o[$bits(command_t)-1:0];
  assign unused_bits = ^{beats_q, arriving, next, running};

  assign report_o = rst_ni && state_q == REPORT;

  always_comb begin
    next_state_d = next_state_q;
    {pop, needs_load, needs_compute, needs_store} = '0;
    case (next_state_q)
      FIRST_BEAT:
      if (head_valid) begin
        pop = 1'b1;
        if (arriving.beats == 1) next_state_d = WAIT;
        else next_state_d = LATER_BEATS;
      end
      LATER_BEATS:
      if (head_valid) begin
        pop = 1'b1;
        if (gathered_q + 1'b1 == next.beats) next_state_d = WAIT;
      end
      WAIT: begin
        needs_load = finished_i.loads < next.after_loads;
        needs_compute = finished_i.computes < next.after_computes;
        needs_store = finished_i.stores < next.after_stores;
        if (!(needs_load || needs_compute || needs_store)) next_state_d = READY;
      end
      default: if (state_q == IDLE) next_state_d = FIRST_BEAT;
    endcase
    if (!rst_ni) next_state_d = FIRST_BEAT;
  end

  always_comb begin
    state_d = state_q;
    {starts, awaits_command_o, awaits_load_o, awaits_store_o} = '0;
    case (state_q)
      IDLE: begin
        starts = next_state_q == READY;
        awaits_command_o = next_state_q == FIRST_BEAT && empty;
        {awaits_load_o, awaits_store_o} = {needs_load, needs_store};
        if (starts) state_d = RUN;
      end
      RUN:
      if (done_i && running.report) state_d = REPORT;
      else if (done_i) state_d = IDLE;
      default: if (report_granted_i) state_d = IDLE;
    endcase
    if (!rst_ni) state_d = IDLE;
  end

  always_ff @(posedge clk_i) begin
    next_state_q <= next_state_d;
    state_q <= state_d;
    start_o <= rst_ni && starts;
    if (starts) command_o <= beats_q[WIDTH-1:0];
    if (starts || !rst_ni) begin
      beats_q <= '0;
      gathered_q <= '0;
    end else if (pop) begin
      for (int beat = 0; beat < BEATS; beat++) begin
        if (gathered_q == 3'(beat)) beats_q[BEAT_BITS*beat+:BEAT_BITS] <= head;
      end
      gathered_q <= gathered_q + 1'b1;
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && done_i) assert (state_q == RUN) else $fatal(1, "an engine finishes with no command");
  end
`endif
endmodule
