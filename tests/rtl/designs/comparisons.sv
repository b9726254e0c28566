// The four signed comparisons, of the low 1, 9 and 32 bits.
module comparisons (
    input logic clk_i,
    input logic [31:0] left_i,
    input logic [31:0] right_i,
    output logic [11:0] orders_o
);
  localparam int WIDTHS[3] = '{1, 9, 32};

  for (genvar i = 0; i < 3; i++) begin : g_width
    logic signed [WIDTHS[i]-1:0] left, right;

    assign left  = left_i[WIDTHS[i]-1:0];
    assign right = right_i[WIDTHS[i]-1:0];
    always_ff @(posedge clk_i) orders_o[4*i+:4] <= {left >= right, left > right, left <= right, left < right};
  end
endmodule
