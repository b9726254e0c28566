// The cell that PULP's designs leave to the technology.
module tc_clk_gating (input logic clk_i, en_i, test_en_i, output logic clk_o);
  logic enabled;
  always_latch if (!clk_i) enabled = en_i | test_en_i;
  assign clk_o = clk_i & enabled;
endmodule
