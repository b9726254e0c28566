// Cuts a load or a store into bursts. None crosses a multiple of 256 bytes, so none crosses 4 KiB.
module npu_bursts
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int SCRATCHPAD_BYTES = 4096,
    parameter int WEIGHT_BYTES = 4096  // 0 for stores, which cannot reach the weights
) (
    input logic clk_i,
    input logic rst_ni,

    input  transfer_t command_i,
    input  logic      start_i,
    output logic      done_o,     // the last burst has been taken
    output logic      fault_o,

    output logic   valid_o,
    output burst_t burst_o,
    input  logic   ready_i
);
  localparam logic [2:0] IDLE = 3'd0, CHECK = 3'd1, MEASURE = 3'd2, CUT = 3'd3, OFFER = 3'd4;

  logic [2:0] state_q;
  logic [31:0] row_address_q, address_q;
  logic [COUNT_BITS:0] row_on_chip_q;
  count_t on_chip_q, rows_left_q, bytes_left_q;
  logic [8:0] room, bytes_q;
  logic [7:0] last;
  logic ends_row_q, outside, misaligned, unused_header;

  assign unused_header = ^command_i[$bits(command_t)-1:0];
  assign room = 9'(BURST_BYTES) - 9'(address_q[7:0]);
  assign last = address_q[7:0] + bytes_q[7:0] - 1'b1;
  assign outside = 32'(row_on_chip_q) + 32'(command_i.row_bytes) >
      (command_i.to_weights ? WEIGHT_BYTES : SCRATCHPAD_BYTES);
  assign misaligned = command_i.to_weights &&
      (row_address_q[3:0] | row_on_chip_q[3:0] | command_i.row_bytes[3:0]) != 0;
  assign valid_o = rst_ni && state_q == OFFER;
  assign done_o = valid_o && ready_i && burst_o.landing.ends_command;

  always_ff @(posedge clk_i) begin
    case (state_q)
      CHECK: begin
        address_q <= row_address_q;
        on_chip_q <= count_t'(row_on_chip_q);
        bytes_left_q <= command_i.row_bytes;
        row_address_q <= row_address_q + command_i.stride;
        row_on_chip_q <= row_on_chip_q + {1'b0, command_i.pitch};
        rows_left_q <= rows_left_q - 1'b1;
        state_q <= MEASURE;
        if (rows_left_q == 0 || command_i.row_bytes == 0 || outside || misaligned) begin
          {state_q, fault_o} <= {IDLE, 1'b1};
        end
      end
      MEASURE: begin
        ends_row_q <= bytes_left_q <= count_t'(room);
        bytes_q <= bytes_left_q <= count_t'(room) ? bytes_left_q[8:0] : room;
        state_q <= CUT;
      end
      CUT: begin
        burst_o.beat_address <= address_q[31:4];
        burst_o.length <= last[7:4] - address_q[7:4];
        burst_o.landing.place <= command_i.to_weights ? PLACE_WEIGHTS : PLACE_SCRATCHPAD;
        burst_o.landing.ends_command <= ends_row_q && rows_left_q == 0;
        burst_o.landing.first_byte <= address_q[3:0];
        burst_o.landing.last_byte <= last[3:0];
        burst_o.landing.on_chip <= on_chip_q - count_t'(address_q[3:0]);
        address_q <= address_q + 32'(bytes_q);
        on_chip_q <= on_chip_q + count_t'(bytes_q);
        bytes_left_q <= bytes_left_q - count_t'(bytes_q);
        state_q <= OFFER;
      end
      OFFER: if (ready_i) state_q <= done_o ? IDLE : ends_row_q ? CHECK : MEASURE;
      default:
      if (start_i) begin
        row_address_q <= command_i.address;
        row_on_chip_q <= {1'b0, command_i.on_chip};
        rows_left_q <= command_i.rows;
        state_q <= CHECK;
      end
    endcase
    if (!rst_ni) {state_q, fault_o} <= {IDLE, 1'b0};
  end
endmodule
