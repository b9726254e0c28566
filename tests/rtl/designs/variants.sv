// The rarer shapes of each bus. Ports that are packed in twos lead to two copies of another test design.
module variants (
    input logic clk, rst,
    input logic [1:0] start,
    output logic [1:0] done, irq,

    output logic [3:0] mh_htrans, output logic [1:0] mh_hwrite, output logic [5:0] mh_hsize, mh_hburst,
    output logic [63:0] mh_haddr, mh_hwdata, input logic [1:0] mh_hready, mh_hresp, input logic [63:0] mh_hrdata,

    output logic [1:0] ma_read, ma_write, output logic [63:0] ma_address, ma_writedata,
    output logic [7:0] ma_byteenable, ma_burstcount,
    input logic [1:0] ma_waitrequest, ma_readdatavalid, input logic [63:0] ma_readdata,

    input logic [1:0] sh_hsel, sh_hwrite, sh_hready_in, input logic [3:0] sh_htrans, input logic [5:0] sh_hsize,
    input logic [63:0] sh_haddr, sh_hwdata, output logic [1:0] sh_hready, sh_hresp, output logic [63:0] sh_hrdata,

    input logic [1:0] sa_read, sa_write, input logic [11:0] sa_address, input logic [63:0] sa_writedata,
    output logic [1:0] sa_waitrequest, sa_readdatavalid, output logic [63:0] sa_readdata,

    input logic [1:0] s_axil_awvalid_i, s_axil_wvalid_i, s_axil_bready_i, s_axil_arvalid_i, s_axil_rready_i,
    input logic [15:0] s_axil_awaddr_i, s_axil_araddr_i, input logic [63:0] s_axil_wdata_i,
    output logic [1:0] s_axil_awready_o, s_axil_wready_o, s_axil_bvalid_o, s_axil_arready_o, s_axil_rvalid_o,
    output logic [63:0] s_axil_rdata_o, output logic [3:0] s_axil_rresp_o,

    output logic [1:0] m_axi_arvalid_o, m_axi_rready_o, m_axi_awvalid_o, m_axi_wvalid_o, m_axi_wlast_o, m_axi_bready_o,
    output logic [63:0] m_axi_araddr_o, m_axi_awaddr_o, output logic [15:0] m_axi_arlen_o, m_axi_awlen_o,
    output logic [255:0] m_axi_wdata_o,
    input logic [1:0] m_axi_arready_i, m_axi_rvalid_i, m_axi_awready_i, m_axi_wready_i, m_axi_bvalid_i,
    input logic [255:0] m_axi_rdata_i, input logic [3:0] m_axi_rresp_i, m_axi_bresp_i,

    // A Wishbone slave that asks for every access twice.
    input logic wb_cyc_i, wb_stb_i, wb_we_i, input logic [31:0] wb_adr_i, wb_dat_i,
    output logic wb_ack_o, wb_rty_o, output logic [31:0] wb_dat_o,

    // A master and a slave with a grant but no `rvalid`, whose data comes in the next cycle.
    output logic mg_req, mg_we, output logic [31:0] mg_addr, mg_wdata, output logic [3:0] mg_be,
    input logic mg_gnt, input logic [31:0] mg_rdata, output logic mg_done,
    input logic sg_req, sg_we, input logic [31:0] sg_addr, sg_wdata, output logic sg_gnt, output logic [31:0] sg_rdata,

    // An Avalon master that counts the responses to its writes, and a slave that refuses a write to word 63.
    output logic avm_write, output logic [31:0] avm_address, avm_writedata, output logic [2:0] avm_burstcount,
    input logic avm_waitrequest, avm_writeresponsevalid, input logic [1:0] avm_response,
    output logic [3:0] responses, refusals,
    input logic avs_read, avs_write, input logic [5:0] avs_address, input logic [31:0] avs_writedata,
    output logic avs_readdatavalid, avs_writeresponsevalid, output logic [1:0] avs_response,
    output logic [31:0] avs_readdata
);
  logic [1:0][8:0] finished;
  assign done = {&finished[1][4:3], &finished[0][4:3]};  // of the masters mh and ma
  protocols twins[1:0] (
      .clk, .rst, .start, .finished, .fault(8'd0),
      .mh_htrans, .mh_hwrite, .mh_hsize, .mh_hburst, .mh_haddr, .mh_hwdata, .mh_hready, .mh_hresp, .mh_hrdata,
      .ma_read, .ma_write, .ma_address, .ma_writedata, .ma_byteenable, .ma_burstcount,
      .ma_waitrequest, .ma_readdatavalid, .ma_readdata,
      .sh_hsel, .sh_hwrite, .sh_hready_in, .sh_htrans, .sh_hsize, .sh_haddr, .sh_hwdata,
      .sh_hready, .sh_hresp, .sh_hrdata,
      .sa_read, .sa_write, .sa_address, .sa_writedata, .sa_waitrequest, .sa_readdatavalid, .sa_readdata
  );
  dma movers[1:0] (.clk_i(clk), .rst_ni(!rst), .irq_o(irq), .*);

  logic [31:0] words_w[64], words_g[64], words_a[64];

  logic has_refused;
  wire wb_asks = wb_cyc_i && wb_stb_i;
  assign {wb_ack_o, wb_rty_o, wb_dat_o} = {wb_asks && has_refused, wb_asks && !has_refused, words_w[wb_adr_i[7:2]]};
  always_ff @(posedge clk) begin
    has_refused <= !rst && (has_refused ^ wb_asks);
    if (wb_ack_o && wb_we_i) words_w[wb_adr_i[7:2]] <= wb_dat_i;
  end

  job g ();
  copier copy_g (.j(g), .start(start[0]), .done(mg_done), .*);
  assign {mg_req, mg_we, mg_addr, mg_wdata, mg_be} = {g.ask, g.write, g.address, g.wdata, g.enables};
  assign {g.taken, g.rdata} = {3'(mg_req && mg_gnt), mg_rdata};
  logic [1:0] phase;
  assign sg_gnt = sg_req && phase != 0;
  always_ff @(posedge clk) begin
    {g.answered, phase} <= {mg_req && mg_gnt && !rst, phase + 2'd1};
    sg_rdata <= sg_gnt ? words_g[sg_addr[7:2]] : 32'hbad;
    if (sg_gnt && sg_we) words_g[sg_addr[7:2]] <= sg_wdata;
  end

  // Three bursts of four beats, from 0x200 on.
  logic [3:0] beats_left;
  assign {avm_write, avm_burstcount, avm_writedata} = {beats_left != 0, 3'd4, 32'(beats_left)};
  assign avm_address = 32'h230 - 4 * ((beats_left + 3) & 'hc);
  always_ff @(posedge clk) begin
    if (avm_write && !avm_waitrequest) beats_left <= beats_left - 1;
    if (avm_writeresponsevalid) {responses, refusals} <= {responses + 4'd1, refusals + 4'(avm_response != 0)};
    if (start[0]) beats_left <= 12;
    if (rst) {beats_left, responses, refusals} <= 0;

    {avs_readdatavalid, avs_writeresponsevalid} <= rst ? 2'b0 : {avs_read, avs_write};
    {avs_response, avs_readdata} <= {avs_write && avs_address == 63, 1'b0, words_a[avs_address]};
    if (avs_write) words_a[avs_address] <= avs_writedata;
  end
endmodule
