// Counts the edges of two clocks. Its time precision is too coarse for their periods.
`timescale 1ns / 1ns
module two_clocks (
    input tick, tock, rst, go,
    output logic [31:0] ticks, tocks, went
);
  always_ff @(posedge tick) ticks <= rst ? 0 : ticks + 1;
  always_ff @(posedge tock) tocks <= rst ? 0 : tocks + 1;
  always_ff @(posedge tock) went <= rst ? 0 : went + 32'(go);
endmodule
