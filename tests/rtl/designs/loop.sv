// Streams that come back out, in the spellings that designs use.
module loop (
    input logic aclk, aresetn,
    input logic [2:0] fault,

    // AXI4-Stream through a register. `tally` gives each packet's beats once it has ended.
    input logic S_AXIS_TVALID, S_AXIS_TLAST, M_AXIS_TREADY, tally_ready,
    input logic [63:0] S_AXIS_TDATA,
    input logic [7:0] S_AXIS_TKEEP,
    input logic [3:0] S_AXIS_TUSER,
    output logic S_AXIS_TREADY, M_AXIS_TVALID, M_AXIS_TLAST, tally_valid,
    output logic [63:0] M_AXIS_TDATA,
    output logic [7:0] M_AXIS_TKEEP, tally_data,
    output logic [3:0] M_AXIS_TUSER,

    // Three 9-bit lanes, scaled; no ready signals.
    input logic i_odd_vld,
    input logic [26:0] i_odd_lanes,
    input logic signed [3:0] i_odd_scale,
    output logic o_odd_out_vld,
    output logic [12:0] o_odd_out_data[3]
);
  logic [7:0] beats;
  assign S_AXIS_TREADY = fault == 1 || (!M_AXIS_TVALID || M_AXIS_TREADY) && (!tally_valid || tally_ready);
  wire take = S_AXIS_TVALID && S_AXIS_TREADY;
  always_ff @(posedge aclk) begin
    if (M_AXIS_TREADY && fault != 2 || fault == 3) M_AXIS_TVALID <= 0;
    if (tally_ready) tally_valid <= 0;
    if (take) begin
      {M_AXIS_TDATA, M_AXIS_TKEEP, M_AXIS_TLAST, M_AXIS_TUSER} <= {S_AXIS_TDATA, S_AXIS_TKEEP, S_AXIS_TLAST, S_AXIS_TUSER};
      M_AXIS_TVALID <= 1;
      beats <= S_AXIS_TLAST ? 0 : beats + 1;
      if (S_AXIS_TLAST) {tally_valid, tally_data} <= {1'b1, beats + 8'd1};
    end
    o_odd_out_vld <= i_odd_vld;
    for (int i = 0; i < 3; i++) o_odd_out_data[i] <= signed'(i_odd_lanes[9*i+:9]) * i_odd_scale;
    if (!aresetn) {M_AXIS_TVALID, tally_valid, beats} <= 0;
  end
endmodule
