// Writes and reads slices of wide vectors from any bit on, and joins such vectors.
module slices (
    input  logic         clk_i,
    input  logic [  6:0] first_i,
    input  logic [ 31:0] left_i,
    input  logic [ 31:0] right_i,
    output logic [255:0] whole_o,
    output logic [119:0] ragged_o,
    output logic [ 19:0] narrow_o,
    output logic [ 95:0] short_o,
    output logic [127:0] words_o,
    output logic [119:0] bytes_o,
    output logic [383:0] joined_o,
    output logic [375:0] ragged_above_o,
    output logic [375:0] ragged_below_o
);
  assign words_o = whole_o[8'(first_i)+:128];
  assign bytes_o = whole_o[8'(first_i)+:120];
  assign joined_o = {whole_o, words_o};
  assign ragged_above_o = {ragged_o, whole_o};
  assign ragged_below_o = {whole_o, ragged_o};

  always_ff @(posedge clk_i) begin
    whole_o <= '1;
    ragged_o <= '1;
    short_o <= '1;
    whole_o[8'(first_i)+:32] <= signed'(left_i) * signed'(right_i);
    ragged_o[first_i+:32] <= left_i;
    short_o[{first_i[1:0], 5'd0}+:32] <= left_i;  // The fourth word is not there.
    narrow_o <= signed'(left_i[9:0]) * signed'(right_i[9:0]);
  end
endmodule
