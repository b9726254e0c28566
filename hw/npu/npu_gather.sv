// Turns a step's window into operands, six cycles later. It reads the scratchpad, makes the bytes
// unsigned, and pads wherever the window hangs over the edge of the buffer.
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

    output logic [64*LANES-1:0] operands_o
);
  typedef struct packed {
    logic [BAND_ROWS-1:0] kernel_rows;
    length_t start;  // the bytes that are inside the buffer
    length_t stop;
  } bounds_t;

  bounds_t asked_q, granted_q, read_q, selected_q, now_q;
  logic [4*BAND_ROWS-1:0] rows_read_q;
  logic unused_bits;

  assign unused_bits = ^{command_i, read_data_i};

  always_ff @(posedge clk_i) begin
    asked_q.kernel_rows <= window_i.rows;
    asked_q.start <= clip(-window_i.column, window_i.length);
    asked_q.stop <= clip(offset_t'(command_i.input_row_bytes) - window_i.column, window_i.length);
    read_length_o <= window_i.length;
    {now_q, selected_q, read_q, granted_q} <= {selected_q, read_q, granted_q, asked_q};
    rows_read_q <= {rows_read_q[3*BAND_ROWS-1:0], read_o};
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

  logic [BAND_ROWS-1:0] in_kernel, in_buffer;

  assign in_kernel = now_q.kernel_rows;
  assign in_buffer = rows_read_q[3*BAND_ROWS+:BAND_ROWS];

  function automatic logic [7:0] operand(int row, int index);
    logic is_data;
    is_data = in_buffer[row] && length_t'(index) >= now_q.start && length_t'(index) < now_q.stop;
    operand = in_kernel[row] ? command_i.padding : '0;
    if (is_data) operand = read_data_i[8*(WORD_BYTES*row+index)+:8] ^ {command_i.signed_input, 7'd0};
  endfunction

  always_ff @(posedge clk_i) begin
    if (in_kernel != '0 && command_i.mode == MODE_DOT) begin : broadcast
      logic [63:0] shared;
      for (int mac = 0; mac < MACS_PER_LANE; mac++) shared[8*mac+:8] = operand(0, mac);
      operands_o <= {LANES{shared}};
    end else if (in_kernel != '0) begin
      for (int lane = 0; lane < LANES; lane++) begin
        operands_o[64*lane+:32] <= {8'd0, operand(2, lane), operand(1, lane), operand(0, lane)};
        operands_o[64*lane+32+:32] <= command_i.hold ? operands_o[64*lane+:32] : '0;
      end
    end
  end
endmodule
