// LANES 32-bit adders between ready/valid streams: one vector of sums in each clock cycle.
module vadd #(
    parameter int LANES = 4
) (
    input logic clk_i,
    input logic rst_ni,

    // Lane 0 is in the low bits.
    input  logic                a_valid_i,
    output logic                a_ready_o,
    input  logic [LANES*32-1:0] a_data_i,

    input  logic                b_valid_i,
    output logic                b_ready_o,
    input  logic [LANES*32-1:0] b_data_i,

    output logic                sum_valid_o,
    input  logic                sum_ready_i,
    output logic [LANES*32-1:0] sum_data_o,

    // Since reset: all cycles, and those in which the lanes added.
    output logic [63:0] cycles_o,
    output logic [63:0] compute_cycles_o
);
  // The operands are taken together, when the result's register is free or about to be.
  logic room, add;
  assign room = !sum_valid_o || sum_ready_i;
  assign add = a_valid_i && b_valid_i && room;
  assign a_ready_o = b_valid_i && room;
  assign b_ready_o = a_valid_i && room;

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    always_ff @(posedge clk_i) begin
      if (add) sum_data_o[lane*32+:32] <= a_data_i[lane*32+:32] + b_data_i[lane*32+:32];
    end
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      sum_valid_o <= 1'b0;
      cycles_o <= '0;
      compute_cycles_o <= '0;
    end else begin
      if (room) sum_valid_o <= add;
      cycles_o <= cycles_o + 64'd1;
      compute_cycles_o <= compute_cycles_o + 64'(add);
    end
  end

`ifndef SYNTHESIS
  // An operand that was offered and not taken must still be on offer.
  logic a_waits_q, b_waits_q;
  always @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      a_waits_q <= 1'b0;
      b_waits_q <= 1'b0;
    end else begin
      a_waits_q <= a_valid_i && !a_ready_o;
      b_waits_q <= b_valid_i && !b_ready_o;
      if (a_waits_q && !a_valid_i || b_waits_q && !b_valid_i) begin
        assert (0) else $fatal(1, "an operand was withdrawn before it was taken");
      end
    end
  end
`endif
endmodule
