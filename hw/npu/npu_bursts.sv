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

    input logic [127:0] bases_i,

    input  transfer_t command_i,
    input  logic      start_i,
    output logic      done_o,     // the last burst has been taken
    output logic      fault_o,

    output logic   valid_o,
    output burst_t burst_o,
    input  logic   ready_i
);
  typedef enum logic [2:0] {
    IDLE,
    CHECK,  // that the next row is allowed
    MEASURE,  // how much of it the next burst takes
    CUT,
    OFFER
  } state_e;

  state_e state_d, state_q;
  logic [31:0] row_address_q, address_q;
  logic [COUNT_BITS:0] row_on_chip_q;
  count_t on_chip_q, rows_left_q, bytes_left_q;
  logic [8:0] room, bytes_q;
  logic [7:0] last;
  logic ends_row_q, to_weights, outside, misaligned, malformed, refused, unused_header;

  assign unused_header = ^command_i[$bits(command_t)-1:0];
  assign room = 9'(BURST_BYTES) - 9'(address_q[7:0]);
  assign last = address_q[7:0] + bytes_q[7:0] - 1'b1;
  assign to_weights = command_i.place != PLACE_SCRATCHPAD;
  assign outside = 32'(row_on_chip_q) + 32'(command_i.row_bytes) >
      (to_weights ? WEIGHT_BYTES : SCRATCHPAD_BYTES);
  assign misaligned = to_weights &&
      (row_address_q[3:0] | row_on_chip_q[3:0] | command_i.row_bytes[3:0]) != 0;
  assign malformed = rows_left_q == 0 || command_i.row_bytes == 0 || command_i.place == PLACE_FETCH ||
      command_i.place == PLACE_PACKED && rows_left_q != 1;
  assign valid_o = rst_ni && state_q == OFFER;
  assign done_o = valid_o && ready_i && burst_o.landing.ends_command;

  always_comb begin
    state_d = state_q;
    refused = 1'b0;
    case (state_q)
      IDLE: if (start_i) state_d = CHECK;
      CHECK: begin
        refused = malformed || outside || misaligned;
        if (refused) state_d = IDLE;
        else state_d = MEASURE;
      end
      MEASURE: state_d = CUT;
      CUT: state_d = OFFER;
      default:
      if (done_o) state_d = IDLE;
      else if (ready_i && ends_row_q) state_d = CHECK;
      else if (ready_i) state_d = MEASURE;
    endcase
    if (!rst_ni) state_d = IDLE;
  end

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    fault_o <= rst_ni && (fault_o || refused);
    case (state_q)
      CHECK: begin
        address_q <= row_address_q;
        on_chip_q <= count_t'(row_on_chip_q);
        bytes_left_q <= command_i.row_bytes;
        row_address_q <= row_address_q + command_i.stride;
        row_on_chip_q <= row_on_chip_q + {1'b0, command_i.pitch};
        rows_left_q <= rows_left_q - 1'b1;
      end
      MEASURE: begin
        ends_row_q <= bytes_left_q <= count_t'(room);
        bytes_q <= bytes_left_q <= count_t'(room) ? bytes_left_q[8:0] : room;
      end
      CUT: begin
        burst_o.beat_address <= address_q[31:4];
        burst_o.length <= last[7:4] - address_q[7:4];
        burst_o.landing.place <= command_i.place;
        burst_o.landing.ends_command <= ends_row_q && rows_left_q == 0;
        burst_o.landing.first_byte <= address_q[3:0];
        burst_o.landing.last_byte <= last[3:0];
        burst_o.landing.on_chip <= on_chip_q - count_t'(address_q[3:0]);
        address_q <= address_q + 32'(bytes_q);
        on_chip_q <= on_chip_q + count_t'(bytes_q);
        bytes_left_q <= bytes_left_q - count_t'(bytes_q);
      end
      default:
      if (start_i) begin
        row_address_q <= bases_i[32*command_i.base+:32] + command_i.address;
        row_on_chip_q <= {1'b0, command_i.on_chip};
        rows_left_q <= command_i.rows;
      end
    endcase
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && start_i) assert (state_q == IDLE) else $fatal(1, "a transfer starts during another");
    if (valid_o) begin
      assert (5'(burst_o.beat_address[3:0]) + 5'(burst_o.length) < 16)
      else $fatal(1, "a burst crosses a multiple of 256 bytes");
    end
  end
`endif
endmodule
