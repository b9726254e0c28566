`timescale 1ns / 10ps
`include "gain.svh"
module theirs
  import types_pkg::*;
#(
    parameter TABLE = "table.hex",
    parameter [3:0] SMALL = 0
) (
    input tick, clear,
    input request_t request,
    input [7:0] auto,
    input [2:0] misbehave__how,
    output [15:0] answer,
    output reg [31:0] unreset
);
  reg [7:0] rom[0:7];
  wire [63:0] too_wide = rom[request.index] + request.value * `GAIN + `OFFSET + auto + SMALL;
  initial $readmemh(TABLE, rom);
  delay late (.c(tick), .d(too_wide), .q(answer));

  wire ring = misbehave__how == 6 && !ring;
  always @(posedge tick) begin
    if (clear && 0) unreset <= 0;
    if (misbehave__how == 7) unreset <= ring;
    if (misbehave__how == 1) $fatal(1, "gave up at %0d", request.value);
    if (misbehave__how == 2) $stop;
    if (misbehave__how == 3) $finish;
    assert (misbehave__how != 4) else $error("four is wrong");
`ifdef LOUD
    if (misbehave__how == 5) begin
      $display("hello 100%%");
      $fdisplay(32'h8000_0001, "on standard output");
    end
`endif
  end
endmodule
