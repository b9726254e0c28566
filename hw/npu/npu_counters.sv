// The 64-bit counters. The host reads them as registers, and commands have them reported to memory.
module npu_counters
  import npu_isa_pkg::*;
  import npu_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    input logic       timing_i,         // they restart as this rises, and stand while it is low
    input logic       multiplying_i,
    input logic       stall_weights_i,
    input logic       stall_input_i,
    input logic       stall_output_i,
    input logic       stall_command_i,
    input logic [4:0] beats_read_i,
    input logic [4:0] beats_written_i,

    input  logic [ 3:0] word_i,
    output logic [31:0] value_o,

    // One request for each engine. A run's reports follow one another from the address.
    input  logic        run_i,
    input  logic [31:0] reports_address_i,
    input  logic [ 2:0] request_i,
    output logic [ 2:0] granted_o,

    output logic                   report_valid_o,
    output burst_t                 report_burst_o,
    output logic [32*COUNTERS-1:0] report_o,
    input  logic                   report_sent_i
);
  logic [63:0] counts[COUNTERS];
  logic [8:0] increments[COUNTERS];
  logic [26:0] slot_q;
  logic was_timing_q, unused_address;

  assign increments[COUNTER_CYCLES] = 9'd1;
  assign increments[COUNTER_COMPUTE_CYCLES] = 9'(multiplying_i);
  assign increments[COUNTER_STALL_WEIGHTS] = 9'(stall_weights_i);
  assign increments[COUNTER_STALL_INPUT] = 9'(stall_input_i);
  assign increments[COUNTER_STALL_OUTPUT] = 9'(stall_output_i);
  assign increments[COUNTER_STALL_COMMAND] = 9'(stall_command_i);
  assign increments[COUNTER_BYTES_READ] = {beats_read_i, 4'd0};
  assign increments[COUNTER_BYTES_WRITTEN] = {beats_written_i, 4'd0};

  always_ff @(posedge clk_i) was_timing_q <= timing_i;

  for (genvar i = 0; i < COUNTERS; i++) begin : g_counter
    logic [63:0] count_d, count_q;

    assign counts[i] = count_q;

    if (i >= COUNTER_BYTES_READ) begin : g_late
      logic [9:0] low;  // these increments come too late in their cycle to carry through all 64 bits
      assign low = 10'(count_q[8:0]) + 10'(increments[i]);
      assign count_d = {low[9] ? count_q[63:9] + 1'b1 : count_q[63:9], low[8:0]};
    end else begin : g_early
      assign count_d = count_q + 64'(increments[i]);
    end

    always_ff @(posedge clk_i) begin
      if (!rst_ni) count_q <= '0;
      // Two cycles have passed by the first count: the write's and this one, both spent on the host.
      else if (timing_i && !was_timing_q) count_q <= 64'(increments[i]) << 1;
      else if (timing_i) count_q <= count_d;
    end
  end

  assign value_o = 32'(counts[word_i[3:1]] >> (word_i[0] ? 32 : 0));

  assign unused_address = ^reports_address_i[4:0];

  // The lowest request wins.
  assign granted_o = report_valid_o ? '0 : request_i & -request_i;

  always_ff @(posedge clk_i) begin
    if (report_sent_i) report_valid_o <= 1'b0;
    if (granted_o != '0) begin
      report_valid_o <= 1'b1;
      for (int i = 0; i < COUNTERS; i++) report_o[32*i+:32] <= counts[i][31:0];
      report_burst_o <= '0;
      report_burst_o.length <= 4'd1;
      report_burst_o.landing.last_byte <= 4'd15;
      report_burst_o.beat_address <= {slot_q, 1'b0};
      report_o[32*(COUNTERS-1)+:2] <= granted_o[0] ? ENGINE_LOAD : granted_o[1] ? ENGINE_COMPUTE : ENGINE_STORE;
      slot_q <= slot_q + 1'b1;
    end
    if (!run_i) slot_q <= reports_address_i[31:5];
    if (!rst_ni) report_valid_o <= 1'b0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && report_sent_i) assert (report_valid_o) else $fatal(1, "a report is sent twice");
  end
`endif
endmodule
