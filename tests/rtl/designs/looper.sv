// A processor in miniature. From reset on it fetches word 0 over and over, and stores it plus one in word 1.
module looper (
    input logic clk, rst, spare,
    output logic m_arvalid, m_awvalid, m_wvalid,
    output logic [15:0] m_araddr, m_awaddr,
    output logic [31:0] m_wdata,
    input logic m_arready, m_awready, m_wready, m_rvalid, m_bvalid,
    input logic [31:0] m_rdata,

    // With `streams`, it reads an SRAM's first four words instead, and adds them up.
    input logic streams,
    output logic rom_en,
    output logic [2:0] rom_addr,
    input logic [7:0] rom_rdata,
    output logic [7:0] total
);
  logic booted, fetched;
  assign {m_araddr, m_awaddr} = {16'd0, 16'd4};
  assign rom_en = streams && booted && rom_addr < 4;
  always_ff @(posedge clk) begin
    booted <= 1;
    if (m_arready) m_arvalid <= 0;
    if (m_awready) m_awvalid <= 0;
    if (m_wready) m_wvalid <= 0;
    if (!booted && !streams || m_bvalid) m_arvalid <= 1;
    if (m_rvalid) {m_awvalid, m_wvalid, m_wdata} <= {2'b11, m_rdata + 32'd1};
    if (m_rvalid && m_rdata > 100) $fatal(1, "an illegal instruction");

    {fetched, rom_addr} <= {rom_en, rom_addr + 3'(rom_en)};
    if (fetched) total <= total + rom_rdata;
    if (rst) {booted, m_arvalid, m_awvalid, m_wvalid, fetched, rom_addr, total} <= 0;
  end
endmodule
