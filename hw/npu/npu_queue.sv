// One engine's commands. Each is gathered, waits for those that it follows, runs, and is reported.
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

    output logic        report_o,
    output logic [31:0] report_address_o,
    input  logic        report_granted_i,

    output logic awaits_command_o,
    output logic awaits_load_o,
    output logic awaits_store_o
);
  localparam logic [1:0] GATHER = 2'd0, WAIT = 2'd1, RUN = 2'd2, REPORT = 2'd3;

  logic [1:0] state_q;
  logic [2:0] gathered_q;
  logic [BEATS*BEAT_BITS-1:0] beats_q;
  logic [BEAT_BITS-1:0] head;
  logic head_valid, pop, empty, unused_bits;
  command_t command;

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

  assign pop = head_valid && state_q == GATHER;
  assign command_o = beats_q[WIDTH-1:0];
  assign command = beats_q[$bits(command_t)-1:0];
  assign unused_bits = ^{beats_q, command.opcode};
  assign report_o = rst_ni && state_q == REPORT;
  assign report_address_o = command.report;
  assign awaits_command_o = state_q == GATHER && empty;
  assign awaits_load_o = state_q == WAIT && finished_i.loads < command.after_loads;
  assign awaits_store_o = state_q == WAIT && finished_i.stores < command.after_stores;

  always_ff @(posedge clk_i) begin
    start_o <= 1'b0;
    case (state_q)
      GATHER:
      if (pop) begin
        beats_q <= {head, beats_q[BEATS*BEAT_BITS-1:BEAT_BITS]};
        gathered_q <= gathered_q + 1'b1;
        if (gathered_q == 3'(BEATS - 1)) {state_q, gathered_q} <= {WAIT, 3'd0};
      end
      WAIT:
      if (!awaits_load_o && !awaits_store_o && finished_i.computes >= command.after_computes) begin
        {state_q, start_o} <= {RUN, 1'b1};
      end
      RUN: if (done_i) state_q <= command.report != 0 ? REPORT : GATHER;
      REPORT: if (report_granted_i) state_q <= GATHER;
    endcase
    if (!rst_ni) {state_q, gathered_q, start_o} <= {GATHER, 3'd0, 1'b0};
  end
endmodule
