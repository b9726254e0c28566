// Puts a signed product into 32 bits of a wide vector, from any bit on.
module slices (
    input  logic         clk_i,
    input  logic [  6:0] first_i,
    input  logic [ 31:0] left_i,
    input  logic [ 31:0] right_i,
    output logic [255:0] whole_o,
    output logic [119:0] ragged_o,
    output logic [ 19:0] narrow_o
);
  always_ff @(posedge clk_i) begin
    whole_o <= '1;
    ragged_o <= '1;
    whole_o[8'(first_i)+:32] <= signed'(left_i) * signed'(right_i);
    ragged_o[first_i+:32] <= left_i;
    narrow_o <= signed'(left_i[9:0]) * signed'(right_i[9:0]);
  end
endmodule
