// The AXI4 write channels: stores out of the scratchpad, and reports of the counters.
module npu_writer
  import npu_isa_pkg::*;
  import npu_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    input  logic                   report_valid_i,
    input  burst_t                 report_burst_i,
    input  logic [2*BEAT_BITS-1:0] report_i,
    output logic                   report_sent_o,
    input  logic                   store_valid_i,
    input  burst_t                 store_i,
    output logic                   store_ready_o,

    output logic                 read_o,
    output count_t               read_address_o,
    input  logic                 read_granted_i,
    input  logic [BEAT_BITS-1:0] read_data_i,     // three cycles after the grant

    output logic [          31:0] m_axi_awaddr,
    output logic [           7:0] m_axi_awlen,
    output logic                  m_axi_awvalid,
    input  logic                  m_axi_awready,
    output logic [ BEAT_BITS-1:0] m_axi_wdata,
    output logic [BEAT_BYTES-1:0] m_axi_wstrb,
    output logic                  m_axi_wlast,
    output logic                  m_axi_wvalid,
    input  logic                  m_axi_wready,
    input  logic [           1:0] m_axi_bresp,
    input  logic                  m_axi_bvalid,
    output logic                  m_axi_bready,

    output logic       finished_store_o,
    output logic [4:0] beats_o,           // promised in this cycle
    output logic       fault_o,
    output logic       idle_o
);
  localparam int DEPTH = 8;

  typedef struct packed {
    logic valid;
    logic report;
    logic last;
    logic [BEAT_BYTES-1:0] strobes;
  } beat_t;

  typedef enum logic {
    IDLE,
    ISSUING  // the beats of one burst
  } state_e;

  state_e state_q;
  burst_t burst;
  logic free, take_report, accept, full, ends_command, unused_place;
  logic is_report_q, reporting_q;
  logic [3:0] beats_left_q, first_byte_q, last_byte_q;

  assign free = state_q == IDLE && !m_axi_awvalid && !full;
  assign take_report = report_valid_i && !reporting_q;
  assign store_ready_o = free && !take_report;
  assign accept = free && (take_report || store_valid_i);
  assign burst = take_report ? report_burst_i : store_i;
  assign unused_place = ^burst.landing.place;
  assign beats_o = accept ? 5'(burst.length) + 1'b1 : '0;

  // Beats that have been started and not yet sent. They all have room in the data FIFO.
  logic [3:0] reserved_q;
  logic has_room, issue, sent, unused_full, unused_empty;
  beat_t issued_q, selected_q, ready_q;

  assign has_room = state_q == ISSUING && reserved_q < 4'(DEPTH);
  assign read_o = has_room && !is_report_q;
  assign issue = has_room && (is_report_q || read_granted_i);
  assign sent = m_axi_wvalid && m_axi_wready;
  assign report_sent_o = ready_q.valid && ready_q.report && ready_q.last;

  always_ff @(posedge clk_i) begin
    if (m_axi_awready) m_axi_awvalid <= 1'b0;
    if (report_sent_o) reporting_q <= 1'b0;
    if (accept) begin
      {m_axi_awvalid, m_axi_awaddr, m_axi_awlen} <= {1'b1, burst.beat_address, 8'd0, burst.length};
      state_q <= ISSUING;
      if (take_report) reporting_q <= 1'b1;
    end

    // The grant comes late in the cycle, so it only enables registers and chooses none of their values.
    if (state_q == IDLE) begin
      issued_q <= '0;
      {is_report_q, beats_left_q} <= {take_report, burst.length};
      {first_byte_q, last_byte_q} <= {burst.landing.first_byte, burst.landing.last_byte};
      read_address_o <= burst.landing.on_chip;
    end else begin
      issued_q <= {
        issue, is_report_q, beats_left_q == 0, strobes(first_byte_q, beats_left_q == 0 ? last_byte_q : 4'd15)
      };
      if (issue) begin
        first_byte_q <= '0;
        read_address_o <= read_address_o + count_t'(BEAT_BYTES);
        beats_left_q <= beats_left_q - 1'b1;
        if (beats_left_q == 0) state_q <= IDLE;
      end
    end
    selected_q <= issued_q;
    ready_q <= selected_q;
    if (issue != sent) reserved_q <= reserved_q + (sent ? -4'd1 : 4'd1);

    if (!rst_ni) state_q <= IDLE;
    if (!rst_ni) {m_axi_awvalid, reporting_q, reserved_q, issued_q, selected_q, ready_q} <= '0;
  end

  // Bytes without a strobe are cleared: they hold other tensors, or nothing at all.
  function automatic logic [BEAT_BITS-1:0] strobed(logic [BEAT_BITS-1:0] bytes, logic [BEAT_BYTES-1:0] keep);
    strobed = '0;
    if (keep != '0) begin
      for (int i = 0; i < BEAT_BYTES / 4; i++) strobed[32*i+:32] = bytes[32*i+:32] & byte_mask(keep[4*i+:4]);
    end
  endfunction

  logic [BEAT_BITS-1:0] report_half, data;
  assign report_half = ready_q.last ? report_i[BEAT_BITS+:BEAT_BITS] : report_i[0+:BEAT_BITS];
  assign data = strobed(ready_q.report ? report_half : read_data_i, ready_q.strobes);

  npu_fifo #(
      .WIDTH(1 + BEAT_BYTES + BEAT_BITS),
      .DEPTH(DEPTH)
  ) u_data (
      .clk_i,
      .rst_ni,
      .push_i (ready_q.valid),
      .data_i ({ready_q.last, ready_q.strobes, data}),
      .full_o (unused_full),
      .valid_o(m_axi_wvalid),
      .data_o ({m_axi_wlast, m_axi_wstrb, m_axi_wdata}),
      .pop_i  (sent),
      .empty_o(unused_empty)
  );

  npu_fifo #(
      .WIDTH(1),
      .DEPTH(64)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (accept),
      .data_i (burst.landing.ends_command),
      .full_o (full),
      .valid_o(m_axi_bready),
      .data_o (ends_command),
      .pop_i  (m_axi_bvalid && m_axi_bready),
      .empty_o(idle_o)
  );

  always_ff @(posedge clk_i) begin
    finished_store_o <= rst_ni && m_axi_bvalid && m_axi_bready && ends_command;
    fault_o <= rst_ni && m_axi_bvalid && m_axi_bready && m_axi_bresp != 2'b00;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni) assert (reserved_q <= 4'(DEPTH)) else $fatal(1, "more beats are reserved than have room");
    if (rst_ni && idle_o) assert (!m_axi_awvalid) else $fatal(1, "the writer is idle with a burst on offer");
  end
`endif
endmodule
