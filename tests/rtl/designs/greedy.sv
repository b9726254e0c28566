// Three AXI masters, of 4, 4 and 16 bytes, that read or write address 0 as fast as they may.
module greedy (
    input logic clk,
    input logic [2:0] on,
    output logic a_arvalid, b_awvalid, b_wvalid, c_arvalid,
    output logic [15:0] a_araddr, b_awaddr, c_araddr,
    output logic [31:0] b_wdata,
    input logic a_arready, a_rvalid, b_awready, b_wready, b_bvalid, c_arready, c_rvalid,
    input logic [31:0] a_rdata,
    input logic [127:0] c_rdata
);
  assign {a_arvalid, b_awvalid, b_wvalid, c_arvalid} = {on[0], on[1], on[1], on[2]};
  assign {a_araddr, b_awaddr, c_araddr, b_wdata} = 0;
endmodule
