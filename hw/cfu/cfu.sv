// A custom function unit with the ports of CFU Playground. The processor sends a command with two
// registers, and waits for the response. The low three bits of the function are the instruction's funct3:
//
//   0  RESTART   clears the sum, and takes the data's zero point from inputs_0
//   1  MULTIPLY  adds the products of four bytes of data in inputs_0 and four weights in inputs_1
//
// Each response is the sum so far.
/* verilator lint_off DECLFILENAME */  // CFU Playground fixes the names of both the file and the module.
module Cfu (
    input logic clk,
    input logic reset,

    input  logic        cmd_valid,
    output logic        cmd_ready,
    /* verilator lint_off UNUSEDSIGNAL */  // The upper seven bits, funct7, are free for your own functions.
    input  logic [ 9:0] cmd_payload_function_id,
    /* verilator lint_on UNUSEDSIGNAL */
    input  logic [31:0] cmd_payload_inputs_0,
    input  logic [31:0] cmd_payload_inputs_1,

    output logic        rsp_valid,
    input  logic        rsp_ready,
    output logic [31:0] rsp_payload_outputs_0
);
  localparam logic [2:0] Restart = 3'd0, Multiply = 3'd1;

  logic signed [7:0] zero_point_q;
  logic signed [31:0] sum_d, sum_q;
  assign rsp_payload_outputs_0 = sum_q;

  always_comb begin
    sum_d = sum_q;
    for (int i = 0; i < 4; i++) begin
      logic signed [31:0] data, weight;
      data = 32'(signed'(cmd_payload_inputs_0[8*i+:8])) - 32'(zero_point_q);
      weight = 32'(signed'(cmd_payload_inputs_1[8*i+:8]));
      sum_d += data * weight;  // your arithmetic
    end
  end

  // A command is taken only when the last response has been.
  assign cmd_ready = !rsp_valid;

  always_ff @(posedge clk) begin
    if (reset) rsp_valid <= 1'b0;
    else rsp_valid <= rsp_valid ? !rsp_ready : cmd_valid;
  end

  always_ff @(posedge clk) begin
    if (cmd_valid && cmd_ready) begin
      case (cmd_payload_function_id[2:0])
        Restart: {sum_q, zero_point_q} <= {32'd0, cmd_payload_inputs_0[7:0]};
        Multiply: sum_q <= sum_d;
        default: ;
      endcase
    end
  end
endmodule
