// A top module with every kind of interface port: with and without a modport, alone and in an array.
package link_pkg;
  typedef enum logic [1:0] {KEEP, NEGATE} op_e;
  typedef struct packed {
    op_e op;
    logic [1:0][2:0] shifts;
  } mode_t;
endpackage

interface link_if #(parameter int WIDTH = 8) (input logic clk);
  logic valid, ready;
  logic [WIDTH-1:0] data;
  modport source(output valid, data, input ready, clk);
  modport sink(input valid, data, clk, output ready);
endinterface

interface control_if import link_pkg::*; ();
  mode_t mode;
  op_e op;
  logic [3:0] offsets[2];
  logic [7:0] beats;
endinterface

`define LINK(side) link_if.side

module interfaces import link_pkg::*; #(
    parameter int WIDTH = 8,
    localparam int LANES = 2
) (
    input logic clk_i, rst_ni,
    `LINK(sink) a, b,
    (* keep *) link_if.source sum,
    control_if control[LANES:1],
    output logic [$bits(mode_t)-1:0] mode_o = '0
);
  logic [WIDTH-1:0] total;
  assign total = a.data + b.data + WIDTH'(control[2].offsets[1]);
  assign a.ready = a.valid && b.valid && (!sum.valid || sum.ready);
  assign b.ready = a.ready;

  always_ff @(posedge sum.clk) begin
    if (!rst_ni) begin
      sum.valid <= 0;
      control[1].beats <= 0;
    end else if (a.ready) begin
      sum.valid <= 1;
      sum.data <= control[1].op == NEGATE ? -total : total;
      control[1].beats <= control[1].beats + 1;
    end else if (sum.ready) begin
      sum.valid <= 0;
    end
    mode_o <= control[2].mode;
  end
  assign control[2].beats = 8'd7;
endmodule
