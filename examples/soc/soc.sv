// A VexRiscv core and the NPU on one memory. The memory is outside, and has a port for each of the three
// masters. The core does not cache addresses from 0x80000000 up, and finds the NPU's registers there.
module soc (
    input logic        clk_i,
    input logic        rst_ni,
    input logic [31:0] boot_address_i,

    output logic        code_cyc,
    output logic        code_stb,
    output logic [29:0] code_adr,
    output logic [ 2:0] code_cti,
    input  logic [31:0] code_dat_r,
    input  logic        code_ack,

    output logic        data_cyc,
    output logic        data_stb,
    output logic        data_we,
    output logic [29:0] data_adr,
    output logic [ 2:0] data_cti,
    output logic [ 3:0] data_sel,
    output logic [31:0] data_dat_w,
    input  logic [31:0] data_dat_r,
    input  logic        data_ack,

    output logic         m_axi_awid,
    output logic [ 31:0] m_axi_awaddr,
    output logic [  7:0] m_axi_awlen,
    output logic [  2:0] m_axi_awsize,
    output logic [  1:0] m_axi_awburst,
    output logic         m_axi_awvalid,
    input  logic         m_axi_awready,
    output logic [127:0] m_axi_wdata,
    output logic [ 15:0] m_axi_wstrb,
    output logic         m_axi_wlast,
    output logic         m_axi_wvalid,
    input  logic         m_axi_wready,
    input  logic         m_axi_bid,
    input  logic [  1:0] m_axi_bresp,
    input  logic         m_axi_bvalid,
    output logic         m_axi_bready,
    output logic         m_axi_arid,
    output logic [ 31:0] m_axi_araddr,
    output logic [  7:0] m_axi_arlen,
    output logic [  2:0] m_axi_arsize,
    output logic [  1:0] m_axi_arburst,
    output logic         m_axi_arvalid,
    input  logic         m_axi_arready,
    input  logic         m_axi_rid,
    input  logic [127:0] m_axi_rdata,
    input  logic [  1:0] m_axi_rresp,
    input  logic         m_axi_rlast,
    input  logic         m_axi_rvalid,
    output logic         m_axi_rready
);
  logic core_cyc, core_stb, to_registers, registers_ack, irq;
  logic [31:0] registers_data;

  assign to_registers = data_adr[29];
  assign data_cyc = core_cyc && !to_registers;
  assign data_stb = core_stb && !to_registers;

  /* verilator lint_off PINCONNECTEMPTY */
  VexRiscv u_core (
      .clk                   (clk_i),
      .reset                 (!rst_ni),
      .externalResetVector   (boot_address_i),
      .timerInterrupt        (1'b0),
      .softwareInterrupt     (1'b0),
      .externalInterruptArray(32'(irq)),
      .iBusWishbone_CYC      (code_cyc),
      .iBusWishbone_STB      (code_stb),
      .iBusWishbone_WE       (),
      .iBusWishbone_ADR      (code_adr),
      .iBusWishbone_CTI      (code_cti),
      .iBusWishbone_BTE      (),
      .iBusWishbone_SEL      (),
      .iBusWishbone_DAT_MOSI (),
      .iBusWishbone_DAT_MISO (code_dat_r),
      .iBusWishbone_ACK      (code_ack),
      .iBusWishbone_ERR      (1'b0),
      .dBusWishbone_CYC      (core_cyc),
      .dBusWishbone_STB      (core_stb),
      .dBusWishbone_WE       (data_we),
      .dBusWishbone_ADR      (data_adr),
      .dBusWishbone_CTI      (data_cti),
      .dBusWishbone_BTE      (),
      .dBusWishbone_SEL      (data_sel),
      .dBusWishbone_DAT_MOSI (data_dat_w),
      .dBusWishbone_DAT_MISO (to_registers ? registers_data : data_dat_r),
      .dBusWishbone_ACK      (to_registers ? registers_ack : data_ack),
      .dBusWishbone_ERR      (1'b0)
  );

  // From Wishbone to AXI4-Lite. The core holds its request until the answer, so each channel only has to
  // remember that it has been taken. The core has no use for an error response.
  logic writing, reading, awvalid, awready, wvalid, wready, arvalid, arready, bvalid, rvalid;
  logic address_taken_q, data_taken_q;

  assign writing = core_cyc && core_stb && to_registers && data_we;
  assign reading = core_cyc && core_stb && to_registers && !data_we;
  assign awvalid = writing && !address_taken_q;
  assign wvalid = writing && !data_taken_q;
  assign arvalid = reading && !address_taken_q;
  assign registers_ack = bvalid || rvalid;

  always_ff @(posedge clk_i) begin
    if ((awvalid && awready) || (arvalid && arready)) address_taken_q <= 1'b1;
    if (wvalid && wready) data_taken_q <= 1'b1;
    if (!rst_ni || registers_ack) {address_taken_q, data_taken_q} <= '0;
  end

  // It has no parameters here, since `byoc export --rtl` has set them in its source.
  npu u_npu (
      .*,
      .irq_o         (irq),
      .s_axil_awaddr ({data_adr[5:0], 2'b00}),
      .s_axil_awvalid(awvalid),
      .s_axil_awready(awready),
      .s_axil_wdata  (data_dat_w),
      .s_axil_wstrb  (data_sel),
      .s_axil_wvalid (wvalid),
      .s_axil_wready (wready),
      .s_axil_bresp  (),
      .s_axil_bvalid (bvalid),
      .s_axil_bready (1'b1),
      .s_axil_araddr ({data_adr[5:0], 2'b00}),
      .s_axil_arvalid(arvalid),
      .s_axil_arready(arready),
      .s_axil_rdata  (registers_data),
      .s_axil_rresp  (),
      .s_axil_rvalid (rvalid),
      .s_axil_rready (1'b1)
  );
  /* verilator lint_on PINCONNECTEMPTY */
endmodule
