// One of each other kind of port. APB registers: 0 a running total, 4 how many words to move.
module mixed (
    input logic clock, reset,

    input logic PSEL, PENABLE, PWRITE,
    input logic [7:0] PADDR,
    input logic [31:0] PWDATA,
    output logic PREADY, PSLVERR,
    output logic [31:0] PRDATA,

    // After `start`, doubles words from `in` (two cycles of latency) into `out`, 8 words further up.
    input logic start,
    output logic done,
    output logic in_en, out_cen, out_wen,
    output logic [7:0] in_addr, out_addr,
    input logic [15:0] in_rdata,
    output logic [15:0] out_wdata,

    // A memory of its own.
    input logic own_en, own_we,
    input logic [3:0] own_addr,
    input logic [11:0] own_din,
    output logic [11:0] own_dout,

    // Pins: at once, and two cycles later.
    input logic [3:0][7:0] x,
    input logic [99:0] wide,
    output logic [99:0] inverse,
    output logic signed [15:0] square,
    output logic [3:0] ticks
);
  logic [31:0] total;
  logic [7:0] words;
  logic [1:0] reading;
  logic [11:0] own[16];
  logic signed [15:0] product;

  assign PRDATA = total;
  assign PSLVERR = PADDR > 4;
  assign {out_cen, out_wen, out_wdata} = {{2{!reading[1]}}, in_rdata << 1};
  assign inverse = ~wide;

  always_ff @(posedge clock) begin
    PREADY <= PSEL && PENABLE && !PREADY;
    if (PREADY && PWRITE && PADDR == 0) total <= total + PWDATA;
    if (PREADY && PWRITE && PADDR == 4) words <= PWDATA;

    reading <= {reading[0], in_en};
    if (in_en) {in_en, in_addr} <= {in_addr != words - 1, in_addr + 8'd1};
    if (reading[1]) {done, out_addr} <= {!reading[0], out_addr + 8'd1};
    if (start) {in_en, in_addr, out_addr, done} <= {1'b1, 8'd0, 8'd8, 1'b0};

    if (own_en && own_we) own[own_addr] <= own_din;
    if (own_en) own_dout <= own[own_addr];

    product <= signed'(x[3]) * signed'(x[3]);
    square <= product;
    ticks <= ticks + 1;
    if (reset) {total, reading, in_en, done, ticks} <= 0;
  end
endmodule
