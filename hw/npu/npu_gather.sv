// Turns a step's window into operands, five cycles later: it reads the scratchpad, takes off the zero
// point, and puts 0 wherever the window hangs over the edge of the buffer.
module npu_gather
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4,
    parameter int WORD_BYTES = 16,
    parameter int SCRATCHPAD_BYTES = 4096
) (
    input logic clk_i,

    input  compute_t command_i,
    input  window_t  window_i,
    input  logic     addend_i,
    output logic     fault_o,

    output logic [             BAND_ROWS-1:0] read_o,
    output logic [  BAND_ROWS*COUNT_BITS-1:0] read_addresses_o,
    output length_t                           read_length_o,
    input  logic [BAND_ROWS*8*WORD_BYTES-1:0] read_data_i,

    output logic [LANES*$bits(macs_t)-1:0] operands_o
);
  typedef struct packed {
    logic valid;
    logic addend;
    logic [BAND_ROWS-1:0] rows;  // those inside the buffer
    length_t start;  // the bytes inside it
    length_t stop;
  } inside_t;

  inside_t asked_q, read_q, selected_q, now_q;
  logic unused_fields;
  assign unused_fields = ^{command_i, read_data_i, asked_q.rows};

  always_ff @(posedge clk_i) begin
    asked_q <= '0;
    if (window_i.rows != '0) begin
      asked_q <= {
        1'b1,
        addend_i,
        BAND_ROWS'(0),
        clip(-window_i.column, window_i.length),
        clip(offset_t'(command_i.input_row_bytes) - window_i.column, window_i.length)
      };
      read_length_o <= window_i.length;
    end
    read_q <= {asked_q.valid, asked_q.addend, read_o, asked_q.start, asked_q.stop};
    selected_q <= read_q;
    now_q <= selected_q;
  end

  logic [BAND_ROWS-1:0] outside;

  for (genvar i = 0; i < BAND_ROWS; i++) begin : g_row
    offset_t row;
    count_t  last;

    assign row = window_i.row + (i == 0 ? '0 : command_i.kernel_row_step <<< (i / 2));
    assign last = read_addresses_o[COUNT_BITS*i+:COUNT_BITS] + count_t'(asked_q.stop) - 1'b1;
    assign outside[i] = read_o[i] && asked_q.start < asked_q.stop && 32'(last) >= SCRATCHPAD_BYTES;

    always_ff @(posedge clk_i) begin
      read_o[i] <= window_i.rows[i] && (addend_i || unsigned'(row) < OFFSET_BITS'(command_i.input_bytes));
      if (window_i.rows[i]) begin
        read_addresses_o[COUNT_BITS*i+:COUNT_BITS] <=
            (addend_i ? '0 : command_i.source) + count_t'(row) + count_t'(window_i.column);
      end
    end
  end

  always_ff @(posedge clk_i) fault_o <= outside != '0;

  operand_t zero_point;
  logic [BAND_ROWS-1:0] rows;

  assign rows = now_q.rows;
  assign zero_point = now_q.addend ? command_i.addend_zero_point : command_i.input_zero_point;

  function automatic int operand(int row, int index);
    logic [7:0] stored;
    stored = read_data_i[8*(WORD_BYTES*row+index)+:8];
    if (!rows[row] || length_t'(index) < now_q.start || length_t'(index) >= now_q.stop) return 0;
    return int'(operand_t'({command_i.signed_input && stored[7], stored} - zero_point));
  endfunction

  always_ff @(posedge clk_i) begin
    if (now_q.valid && command_i.mode == MODE_DOT) begin : broadcast
      macs_t shared;
      for (int mac = 0; mac < MACS_PER_LANE; mac++) shared[32*mac+:32] = operand(0, mac);
      for (int lane = 0; lane < LANES; lane++) operands_o[256*lane+:256] <= shared;
    end else if (now_q.valid) begin
      for (int lane = 0; lane < LANES; lane++) begin
        operands_o[256*lane+:256] <= {
          64'd0, command_i.hold ? operands_o[256*lane+:96] : 96'd0, operand(2, lane), operand(1, lane), operand(0, lane)
        };
      end
    end
  end
endmodule
