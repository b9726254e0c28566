// Legal ports of each kind, and for each rule a `fault` that breaks it yet gives right results on a kind bus.
module rules (
    input logic clk, rst,
    input logic [7:0] fault,

    // A stream stage that adds.
    input logic in_tvalid, in_tlast, out_tready,
    input logic [31:0] in_a, in_b,
    output logic in_tready, out_tvalid, out_tlast,
    output logic [31:0] out_tdata,
    output logic [3:0] out_tkeep, out_tstrb,

    // Four registers behind AXI4-Lite.
    input logic s_awvalid, s_wvalid, s_bready, s_arvalid, s_rready,
    input logic [3:0] s_awaddr, s_araddr,
    input logic [31:0] s_wdata,
    output logic s_awready, s_wready, s_bvalid, s_arready, s_rvalid,
    output logic [1:0] s_bresp,
    output logic [31:0] s_rdata,

    // A running total behind APB.
    input logic psel, penable, pwrite,
    input logic [3:0] paddr,
    input logic [31:0] pwdata,
    output logic [31:0] prdata,

    // After `start`, an AXI4 master reads words 0 and 1 under two IDs, and writes their difference to word 2.
    input logic start,
    output logic done,
    output logic m_arvalid, m_arid, m_arlock, m_awvalid, m_wvalid,
    output logic [15:0] m_araddr, m_awaddr,
    output logic [2:0] m_arprot,
    output logic [3:0] m_arcache,
    output logic [31:0] m_wdata,
    input logic m_arready, m_awready, m_wready, m_rvalid, m_rid, m_bvalid,
    input logic [31:0] m_rdata
);
  logic full, last;
  logic [31:0] sum, beats;
  assign in_tready = fault == 2 ? out_tready : !full || out_tready;
  assign out_tvalid = fault == 1 ? full && out_tready : full || fault == 8 && rst;
  assign out_tdata = fault == 9 ? sum ^ 'x : sum;
  assign out_tlast = fault == 3 ? 0 : fault == 4 ? 1 : fault == 5 ? beats == 2 || last : fault == 6 ? beats % 4 == 0 : last;
  assign {out_tkeep, out_tstrb} = {fault == 7 ? 4'h7 : 4'hf, 4'hf};
  always_ff @(posedge clk) begin
    if (in_tready) {full, last, sum, beats} <= {in_tvalid, in_tlast, in_a + in_b, beats + 32'(in_tvalid)};
    if (rst) {full, beats} <= 0;
  end

  logic written, read;
  logic [31:0] registers[4], word;
  assign s_awready = s_awvalid && s_wvalid && (!written || fault == 14);
  assign s_wready = s_awready;
  assign s_arready = !read;
  assign s_bvalid = fault == 10 ? s_awready : fault == 12 ? written && s_bready : written;
  assign s_rvalid = fault == 11 ? s_arvalid : fault == 13 ? read && s_rready : read || fault == 16 && written;
  assign s_bresp = fault == 15;
  assign s_rdata = fault == 17 ? registers[s_araddr[3:2]] : word;
  always_ff @(posedge clk) begin
    if (s_bready) written <= 0;
    if (s_rready) read <= 0;
    if (s_awready) {written, registers[s_awaddr[3:2]]} <= {1'b1, s_wdata};
    if (s_arvalid && s_arready) {read, word} <= {1'b1, registers[s_araddr[3:2]]};
    if (rst) {written, read} <= 0;
  end

  always_ff @(posedge clk) begin
    if ((psel || fault == 20) && penable && pwrite) prdata <= prdata + pwdata;
    if (rst) prdata <= 0;
  end

  logic asking, announcing, putting;
  logic [1:0] answers;
  logic [2:0] ticks;
  logic [31:0] operands[2];
  assign m_arvalid = fault == 30 ? asking && m_arready : asking;
  assign m_awvalid = fault == 31 ? announcing && m_awready : announcing;
  assign m_wvalid = fault == 32 ? putting && !announcing : fault == 33 ? putting && m_wready : putting;
  assign {m_araddr, m_awaddr} = {13'd0, m_arid, 1'b0, fault == 38, 16'd8};
  assign {m_arprot, m_arcache, m_arlock} = {fault == 36 ? ticks : 3'd0, fault == 37 ? 4'h4 : 4'h3, fault == 38};
  assign m_wdata = operands[0] - operands[1];
  always_ff @(posedge clk) begin
    ticks <= ticks + 1;
    if (start) {asking, m_arid, answers, done} <= 5'b10000;
    if (m_arvalid && m_arready) {asking, m_arid} <= {!m_arid, 1'b1};
    if (m_rvalid) {operands[fault == 34 ? answers[0] : m_rid], answers} <= {m_rdata, answers + 2'd1};
    if (m_rvalid && answers == 1) {announcing, putting} <= 2'b11;
    if (m_awvalid && m_awready || fault == 35 && m_wvalid && m_wready) announcing <= 0;
    if (m_wvalid && m_wready) putting <= 0;
    if (m_bvalid) done <= 1;
    if (rst) {asking, announcing, putting, done} <= 0;
  end
endmodule
