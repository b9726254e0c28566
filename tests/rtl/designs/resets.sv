// Registers that only an asynchronous reset can reach, since their clocks stop or crawl during reset.
module resets (
    input logic clk, rst_n, go,
    output logic [79:0] state,

    // A stream stage whose reset ends 40 cycles late.
    input logic in_valid, out_ready,
    input logic [7:0] in_data,
    output logic in_ready, out_valid,
    output logic [7:0] out_data
);
  logic [1:0] sync_n, sync, second_n;
  logic [5:0] stretch;
  logic registered_n, enable, half;
  always @(posedge clk or negedge rst_n) sync_n <= !rst_n ? 0 : {sync_n[0], 1'b1};
  always @(posedge clk or negedge rst_n) sync <= !rst_n ? 3 : {sync[0], 1'b0};
  always @(posedge clk or negedge rst_n) stretch <= !rst_n ? 0 : stretch + (stretch < 40);
  always @(posedge clk) registered_n <= rst_n;
  wire stretched_n = stretch == 40;

  always @* if (!clk) enable = go;
  wire gated = clk & enable;
  always @(posedge clk or negedge sync_n[1]) half <= !sync_n[1] ? 0 : !half;
  always @(posedge half or negedge sync_n[1]) second_n <= !sync_n[1] ? 0 : {second_n[0], 1'b1};

  logic [7:0] a, b, c, d, e, f, g, copy;
  always @(posedge gated or negedge sync_n[1]) a <= !sync_n[1] ? 10 : a + 1;
  always @(posedge gated or posedge sync[1]) b <= sync[1] ? 20 : b + 1;
  always @(posedge gated or negedge registered_n) c <= !registered_n ? 30 : c + 1;
  always @(posedge gated or negedge stretched_n) d <= !stretched_n ? 40 : d + 1;
  always @(posedge half or negedge sync_n[1]) e <= !sync_n[1] ? 50 : e + go;
  always @(posedge gated or negedge second_n[1]) f <= !second_n[1] ? 60 : f + 1;
  always @(negedge gated or negedge sync_n[1]) g <= !sync_n[1] ? 70 : g + 1;
  always @(posedge clk) if (!rst_n) copy <= a;

  // These must see no edge and no reset beyond the real ones.
  logic [7:0] pulses = 0, releases = 0;
  always @(posedge gated) pulses <= pulses + 1;
  always @(posedge clk) if (rst_n && !registered_n) releases <= releases + 1;
  assign state = {a, b, c, d, e, f, g, copy, pulses, releases};

  assign in_ready = !out_valid || out_ready;
  always @(posedge clk) begin
    if (in_ready) {out_valid, out_data} <= {in_valid, in_data};
    if (!stretched_n) out_valid <= 0;
  end
endmodule
