// Adds two vectors of LANES int32 in each clock cycle. Lane 0 is in the low bits.
module adder #(
    parameter int LANES = 8
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic                operands_valid_i,
    output logic                operands_ready_o,
    input  logic [LANES*32-1:0] operands_a_i,
    input  logic [LANES*32-1:0] operands_b_i,

    output logic                result_valid_o,
    input  logic                result_ready_i,
    output logic [LANES*32-1:0] result_data_o
);
  // Operands are taken when the result's register is free, or about to be.
  assign operands_ready_o = !result_valid_o || result_ready_i;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) result_valid_o <= 1'b0;
    else if (operands_ready_o) result_valid_o <= operands_valid_i;
  end

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    logic signed [31:0] a, b, result;
    assign a = operands_a_i[lane*32+:32];
    assign b = operands_b_i[lane*32+:32];

    assign result = a + b;  // your arithmetic

    always_ff @(posedge clk_i) begin
      if (operands_ready_o) result_data_o[lane*32+:32] <= result;
    end
  end
endmodule
