// One loop of the sequencer. It counts down and starts over, and knows its last turn a cycle ahead.
module npu_loop
  import npu_pkg::*;
(
    input logic clk_i,

    input count_t  count_i,
    input length_t stride_i,   // how much of the count one turn takes
    input logic    start_i,
    input logic    advance_i,

    output count_t left_o,  // this turn's share included
    output logic   last_o
);
  always_ff @(posedge clk_i) begin
    if (start_i || advance_i && last_o) begin
      left_o <= count_i;
      last_o <= count_i <= count_t'(stride_i);
    end else if (advance_i) begin
      left_o <= left_o - count_t'(stride_i);
      last_o <= left_o <= count_t'({stride_i, 1'b0});
    end
  end
endmodule
