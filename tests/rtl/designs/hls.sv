// A pipelined loop with the ports that HLS gives it. It copies A to B, two words a cycle.
// It reads ahead before it knows that it has ended. With `uses_stray`, such a read reaches a result.
module hls (
    input logic ap_clk, ap_rst, ap_start,
    input logic [7:0] count,
    input logic uses_stray,
    output logic ap_done,
    output logic [7:0] A_address0, A_address1, B_address0, B_address1,
    output logic A_ce0, A_ce1, B_ce0, B_ce1, B_we0, B_we1,
    input logic [31:0] A_q0, A_q1,
    output logic [31:0] B_d0, B_d1
);
  logic running, loaded;
  logic [7:0] index;
  assign {A_address0, A_address1, A_ce0, A_ce1} = {index, index + 8'd1, running, running};
  assign {B_address0, B_address1} = {index - 8'd2, index - 8'd1};
  assign {B_ce0, B_we0} = {2{loaded && B_address0 < count}};
  assign {B_ce1, B_we1} = {2{loaded && B_address1 < count}};
  assign {B_d0, B_d1} = {A_q0 + (uses_stray && B_address1 == count ? A_q1 : 0), A_q1};
  always_ff @(posedge ap_clk) begin
    {loaded, ap_done} <= {running, loaded && !running};
    if (running) {index, running} <= {index + 8'd2, index < count};
    if (ap_start) {index, running} <= 9'd1;
    if (ap_rst) {running, loaded} <= 0;
  end
endmodule
