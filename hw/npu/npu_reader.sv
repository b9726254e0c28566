// The AXI4 read channels. It keeps many bursts in flight and says where each beat belongs.
module npu_reader
  import npu_isa_pkg::*;
  import npu_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    input  logic   fetch_valid_i,
    input  burst_t fetch_i,
    output logic   fetch_ready_o,
    input  logic   load_valid_i,
    input  burst_t load_i,
    output logic   load_ready_o,

    output logic [         31:0] m_axi_araddr,
    output logic [          7:0] m_axi_arlen,
    output logic                 m_axi_arvalid,
    input  logic                 m_axi_arready,
    input  logic [BEAT_BITS-1:0] m_axi_rdata,
    input  logic [          1:0] m_axi_rresp,
    input  logic                 m_axi_rlast,
    input  logic                 m_axi_rvalid,
    output logic                 m_axi_rready,

    output logic                  beat_valid_o,
    output logic [           1:0] beat_place_o,
    output count_t                beat_address_o,
    output logic [BEAT_BYTES-1:0] beat_strobes_o,
    output logic [ BEAT_BITS-1:0] beat_o,
    output logic                  beat_ends_load_o,
    input  logic                  beat_ready_i,

    output logic       finished_load_o,    // unless it is packed: the decoder finishes those
    output logic       loading_weights_o,  // what the oldest load in flight brings
    output logic [4:0] beats_o,            // asked for in this cycle
    output logic       fault_o,
    output logic       idle_o
);
  burst_t burst;
  landing_t landing;
  logic accept, full, empty, landing_valid, arrives;
  logic [3:0] beat_index_q;

  assign fetch_ready_o = !m_axi_arvalid && !full;
  assign load_ready_o = fetch_ready_o && !fetch_valid_i;
  assign accept = fetch_ready_o && (fetch_valid_i || load_valid_i);
  assign burst = fetch_valid_i ? fetch_i : load_i;
  assign beats_o = accept ? 5'(burst.length) + 1'b1 : '0;

  always_ff @(posedge clk_i) begin
    if (m_axi_arready) m_axi_arvalid <= 1'b0;
    if (accept) {m_axi_arvalid, m_axi_araddr, m_axi_arlen} <= {1'b1, burst.beat_address, 8'd0, burst.length};
    if (!rst_ni) m_axi_arvalid <= 1'b0;
  end

  npu_fifo #(
      .WIDTH($bits(landing_t)),
      .DEPTH(64)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (accept),
      .data_i (burst.landing),
      .full_o (full),
      .valid_o(landing_valid),
      .data_o (landing),
      .pop_i  (arrives && m_axi_rlast),
      .empty_o(empty)
  );

  // A short FIFO keeps the decoder's and the scratchpad's logic off the path to m_axi_rready.
  logic [BEAT_BYTES-1:0] arriving_strobes;
  count_t arriving_address;
  logic beats_full, beats_empty, lands;

  assign m_axi_rready = landing_valid && !beats_full;
  assign arrives = m_axi_rvalid && m_axi_rready;
  assign lands = beat_valid_o && beat_ready_i;
  assign idle_o = empty && beats_empty;
  assign arriving_address = landing.on_chip + count_t'({beat_index_q, 4'd0});
  assign arriving_strobes = strobes(
      beat_index_q == 0 ? landing.first_byte : 4'd0, m_axi_rlast ? landing.last_byte : 4'd15
  );

  npu_fifo #(
      .WIDTH(2 + COUNT_BITS + BEAT_BYTES + 1 + BEAT_BITS),
      .DEPTH(4)
  ) u_beats (
      .clk_i,
      .rst_ni,
      .push_i (arrives && m_axi_rresp == 2'b00),
      .data_i ({landing.place, arriving_address, arriving_strobes, landing.ends_command && m_axi_rlast, m_axi_rdata}),
      .full_o (beats_full),
      .valid_o(beat_valid_o),
      .data_o ({beat_place_o, beat_address_o, beat_strobes_o, beat_ends_load_o, beat_o}),
      .pop_i  (lands),
      .empty_o(beats_empty)
  );

  always_ff @(posedge clk_i) begin
    finished_load_o <= lands && beat_ends_load_o && beat_place_o != PLACE_PACKED;
    fault_o <= arrives && m_axi_rresp != 2'b00;
    if (landing_valid && landing.place != PLACE_FETCH) loading_weights_o <= landing.place != PLACE_SCRATCHPAD;
    if (arrives) beat_index_q <= m_axi_rlast ? '0 : beat_index_q + 1'b1;
    if (!rst_ni) {beat_index_q, finished_load_o, loading_weights_o, fault_o} <= '0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && arrives && !m_axi_rlast) begin
      assert (beat_index_q != 15) else $fatal(1, "a read burst runs past 16 beats");
    end
    if (rst_ni && idle_o) assert (!m_axi_arvalid) else $fatal(1, "the reader is idle with a burst on offer");
  end
`endif
endmodule
