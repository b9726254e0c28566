// An AXI master whose every signal is a pin, so that a test can follow or break any rule.
module puppet (
    input logic clk,
    input logic ask, announce, put, last,
    input logic [15:0] address,
    input logic [7:0] length,
    input logic [2:0] size,
    input logic [1:0] burst,
    input logic [3:0] strobes, id,
    input logic [31:0] word,
    output logic [127:0] received,
    output logic [3:0] received_id,

    output logic ARVALID, AWVALID, WVALID, WLAST,
    output logic [15:0] ARADDR, AWADDR,
    output logic [7:0] ARLEN, AWLEN,
    output logic [2:0] ARSIZE, AWSIZE,
    output logic [1:0] ARBURST, AWBURST,
    output logic [3:0] WSTRB, ARID,
    output logic [31:0] WDATA,
    input logic ARREADY, AWREADY, WREADY, RVALID, BVALID,
    input logic [3:0] RID,
    input logic [31:0] RDATA
);
  assign {ARVALID, ARADDR, ARLEN, ARSIZE, ARBURST, ARID} = {ask, address, length, size, burst, id};
  assign {AWVALID, AWADDR, AWLEN, AWSIZE, AWBURST} = {announce, address, length, size, burst};
  assign {WVALID, WDATA, WSTRB, WLAST} = {put, word, strobes, last};
  always_ff @(posedge clk) if (RVALID) {received, received_id} <= {RDATA, received[127:32], RID};
endmodule
