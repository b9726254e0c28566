module delay(input c, input [15:0] d, output reg [15:0] q);
  always @(posedge c) q <= #1 d;
endmodule
