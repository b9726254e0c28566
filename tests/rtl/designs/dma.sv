// Moves 16-byte beats in bursts of up to 16, with as many in flight as the memory takes.
// Registers: 0 source, 4 destination, 8 beats, 12 start (bit 0 reads, bit 1 writes) and status.
// With both bits it copies. Bit 2 says "done" without waiting for write responses; bit 3 loops for ever.
module dma (
    input logic clk_i, rst_ni,
    input logic s_axil_awvalid_i, s_axil_wvalid_i, s_axil_bready_i, s_axil_arvalid_i, s_axil_rready_i,
    input logic [7:0] s_axil_awaddr_i, s_axil_araddr_i,
    input logic [31:0] s_axil_wdata_i,
    output logic s_axil_awready_o, s_axil_wready_o, s_axil_bvalid_o, s_axil_arready_o, s_axil_rvalid_o,
    output logic [31:0] s_axil_rdata_o,
    output logic [1:0] s_axil_rresp_o,

    output logic m_axi_arvalid_o, m_axi_rready_o, m_axi_awvalid_o, m_axi_wvalid_o, m_axi_wlast_o, m_axi_bready_o,
    output logic [31:0] m_axi_araddr_o, m_axi_awaddr_o,
    output logic [7:0] m_axi_arlen_o, m_axi_awlen_o,
    output logic [127:0] m_axi_wdata_o,
    input logic m_axi_arready_i, m_axi_rvalid_i, m_axi_awready_i, m_axi_wready_i, m_axi_bvalid_i,
    input logic [127:0] m_axi_rdata_i,
    input logic [1:0] m_axi_rresp_i, m_axi_bresp_i,
    output logic irq_o
);
  logic [31:0] source, destination, beats, asked, got, announced, put, answered;
  logic [3:0] mode;
  logic error;
  wire reads = mode[0], writes = mode[1];

  assign s_axil_awready_o = s_axil_awvalid_i && s_axil_wvalid_i && !s_axil_bvalid_o;
  assign s_axil_wready_o = s_axil_awready_o;
  assign s_axil_arready_o = !s_axil_rvalid_o;

  assign m_axi_arvalid_o = reads && asked < beats;
  assign m_axi_araddr_o = source + asked * 16;
  assign m_axi_arlen_o = beats - asked > 16 ? 15 : beats - asked - 1;
  assign m_axi_rready_o = !writes || m_axi_wready_i;
  assign m_axi_awvalid_o = writes && announced < beats;
  assign m_axi_awaddr_o = destination + announced * 16;
  assign m_axi_awlen_o = beats - announced > 16 ? 15 : beats - announced - 1;
  assign m_axi_wvalid_o = writes && put < beats && (!reads || m_axi_rvalid_i);
  assign m_axi_wdata_o = reads ? m_axi_rdata_i : {4{put}};
  assign m_axi_wlast_o = put % 16 == 15 || put == beats - 1;
  assign m_axi_bready_o = 1;
  wire over = mode != 0 && (!reads || got == beats) && (!writes || (mode[2] ? put : answered) >= beats);
  assign irq_o = over && !mode[3];

  always_ff @(posedge clk_i) begin
    if (m_axi_arvalid_o && m_axi_arready_i) asked <= asked + 16;
    if (m_axi_rvalid_i && m_axi_rready_o) got <= got + 1;
    if (m_axi_awvalid_o && m_axi_awready_i) announced <= announced + 16;
    if (m_axi_wvalid_o && m_axi_wready_i) put <= put + 1;
    if (m_axi_bvalid_i) answered <= answered + 16;
    if (m_axi_rvalid_i && m_axi_rresp_i == 3 || m_axi_bvalid_i && m_axi_bresp_i == 3) error <= 1;
    if (over && mode[3]) {asked, got, announced, put, answered} <= 0;

    if (s_axil_bready_i) s_axil_bvalid_o <= 0;
    if (s_axil_rready_i) s_axil_rvalid_o <= 0;
    if (s_axil_awready_o) begin
      s_axil_bvalid_o <= 1;
      case (s_axil_awaddr_i)
        0: source <= s_axil_wdata_i;
        4: destination <= s_axil_wdata_i;
        8: beats <= s_axil_wdata_i;
        12: {mode, error, asked, got, announced, put, answered} <= {s_axil_wdata_i[3:0], 161'b0};
      endcase
    end
    if (s_axil_arvalid_i && s_axil_arready_o) begin
      s_axil_rvalid_o <= 1;
      s_axil_rresp_o <= s_axil_araddr_i > 12 ? 2 : 0;
      s_axil_rdata_o <= {{30'b0, error, irq_o}, beats, destination, source} >> s_axil_araddr_i * 8;
    end
    if (!rst_ni) {mode, s_axil_bvalid_o, s_axil_rvalid_o} <= 0;
  end
endmodule
