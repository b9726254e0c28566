// A behavioural model, which means nothing without its delays and waits. It adds one to each beat.
module delays (
    input clk, spare, x_valid, y_ready,
    input [7:0] x_data,
    output logic x_ready = 0, y_valid = 0,
    output logic [7:0] y_data,
    output int elapsed = 0
);
  always #1 elapsed++;

  always begin
    x_ready = 1;
    do @(posedge clk); while (!x_valid);
    y_data = x_data + 1;
    #1 x_ready = 0;
    #25 @(negedge clk) y_valid = 1;
    do @(posedge clk); while (!y_ready);
    #1 y_valid = 0;
  end
endmodule
