// One output channel: eight MACs, an accumulator, its partial sums, and a requantizer.
module npu_lane
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int PARTIALS = 16
) (
    input logic clk_i,

    input compute_t                    command_i,
    input control_t                    control_i,
    input logic [$clog2(PARTIALS)-1:0] read_partial_i,
    input logic [$clog2(PARTIALS)-1:0] write_partial_i,

    input logic  [8*MACS_PER_LANE-1:0] weights_i,  // a cycle before their operands
    input macs_t                       operands_i,

    output logic [7:0] result_o
);
  logic [8*MACS_PER_LANE-1:0] weights_q;
  int first_half_q, second_half_q;
  logic signed [31:0] sum_q, partial, scaled, augend_q;
  logic [31:0] bias_q;
  logic [11:0] shifts_q;
  scale_t scale_q;
  logic unused_fields;

  assign unused_fields = ^command_i;

  function automatic int product(int mac);
    return int'(operands_i[32*mac+:32]) * (int'(weights_q[8*mac+:8]) - int'(command_i.weight_zero_point));
  endfunction

  function automatic int accumulated(int sum);
    if (command_i.mode == MODE_MAX) return sum > first_half_q ? sum : first_half_q;
    return sum + first_half_q + second_half_q;
  endfunction

  function automatic logic [7:0] clamped(logic signed [31:0] value);
    logic signed [32:0] moved;
    moved = 33'(value) + 33'(command_i.output_zero_point);
    if (moved < 33'(command_i.minimum)) return command_i.minimum[7:0];
    return moved > 33'(command_i.maximum) ? command_i.maximum[7:0] : moved[7:0];
  endfunction

  always_ff @(posedge clk_i) begin
    if (control_i.clamp) result_o <= clamped(scaled);
    if (control_i.keep_augend) augend_q <= scaled;
    if (control_i.accumulate) sum_q <= accumulated(!control_i.restart ? sum_q : command_i.resume ? partial : '0);
    if (control_i.multiply) begin
      first_half_q <= product(0) + product(1) + product(2) + product(3);
      second_half_q <= product(4) + product(5) + product(6) + product(7);
    end
    // The last sum of a group leaves just as the second row of the next header lands, so the first
    // row must wait aside.
    if (control_i.take_factors) {scale_q, bias_q} <= {shifts_q, weights_q[62:0]};
    if (control_i.take_shifts) shifts_q <= weights_q[11:0];
    if (control_i.take_weights) weights_q <= weights_i;
  end

  npu_ram #(
      .WIDTH(32),
      .DEPTH(PARTIALS)
  ) u_partials (
      .clk_i,
      .write_i        (control_i.write_partial),
      .write_enables_i(1'b1),
      .write_index_i  (write_partial_i),
      .write_data_i   (sum_q),
      .read_i         (control_i.read_partial),
      .read_index_i   (read_partial_i),
      .read_data_o    (partial)
  );

  npu_requantizer u_requantizer (
      .clk_i,
      .advance_i(control_i.advance),
      .value_i((control_i.scale_both ? scaled : sum_q) + (control_i.scale_both ? augend_q : bias_q)),
      .scale_i  (control_i.scale_augend ? command_i.input_scale :
                 control_i.scale_addend ? command_i.addend_scale : scale_q),
      .scaled_o(scaled)
  );
endmodule
