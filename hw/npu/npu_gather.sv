// Turns a step's window into operands, six cycles later. It reads the scratchpad, takes the zero point
// from each byte, modulo 256, and gives 0 wherever the window hangs over the edge of the buffer.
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
    output logic     fault_o,

    output logic [             BAND_ROWS-1:0] read_o,
    output logic [  BAND_ROWS*COUNT_BITS-1:0] read_addresses_o,
    output length_t                           read_length_o,
    input  logic [BAND_ROWS*8*WORD_BYTES-1:0] read_data_i,

    output logic [64*LANES-1:0] operands_o
);
  localparam int SPLITS = most_splits(LANES);

  typedef struct packed {
    logic valid;
    logic second;
    logic shared;
    logic drop_negative;
    logic drop_positive;
    length_t start;  // the bytes that are inside the buffer
    length_t stop;
  } bounds_t;

  bounds_t asked_q, granted_q, read_q, selected_q, now_q;
  logic [4*BAND_ROWS-1:0] rows_read_q;
  logic [WORD_BYTES-1:0] in_row_q;
  logic [7:0] zero_point_q;
  logic unused_bits;

  assign unused_bits = ^{command_i, read_data_i, now_q, in_row_q};

  always_ff @(posedge clk_i) begin
    asked_q.valid <= window_i.rows != '0;
    {asked_q.second, asked_q.shared} <= {window_i.second, window_i.shared};
    {asked_q.drop_negative, asked_q.drop_positive} <= {window_i.drop_negative, window_i.drop_positive};
    asked_q.start <= clip(-window_i.column, window_i.length);
    asked_q.stop <= window_i.second ? window_i.length :
        clip(offset_t'(command_i.input_row_bytes) - window_i.column, window_i.length);
    read_length_o <= window_i.length;
    {now_q, selected_q, read_q, granted_q} <= {selected_q, read_q, granted_q, asked_q};
    rows_read_q <= {rows_read_q[3*BAND_ROWS-1:0], read_o};
    in_row_q <= {WORD_BYTES{1'b1}} << selected_q.start & ~({WORD_BYTES{1'b1}} << selected_q.stop);
    zero_point_q <= selected_q.second ? command_i.second_zero_point : command_i.zero_point;
  end

  logic [BAND_ROWS-1:0] outside, in_buffer;

  for (genvar i = 0; i < BAND_ROWS; i++) begin : g_row
    offset_t row;
    count_t  last;

    assign row = window_i.row + (i == 0 ? '0 : command_i.kernel_row_step <<< (i / 2));
    assign last = read_addresses_o[COUNT_BITS*i+:COUNT_BITS] + count_t'(asked_q.stop) - 1'b1;
    assign outside[i] = read_o[i] && asked_q.start < asked_q.stop && 32'(last) >= SCRATCHPAD_BYTES;

    always_ff @(posedge clk_i) begin
      read_o[i] <= window_i.rows[i] &&
          (window_i.second || unsigned'(row) < OFFSET_BITS'(command_i.input_bytes));
      if (window_i.rows[i]) begin
        read_addresses_o[COUNT_BITS*i+:COUNT_BITS] <=
            (window_i.second ? '0 : command_i.source) + count_t'(row) + count_t'(window_i.column);
      end
    end
  end

  always_ff @(posedge clk_i) fault_o <= outside != '0;

  assign in_buffer = rows_read_q[3*BAND_ROWS+:BAND_ROWS];

  function automatic logic [7:0] difference(int row, int index);
    return read_data_i[8*(WORD_BYTES*row+index)+:8] - zero_point_q;
  endfunction

  function automatic logic [7:0] operand(int row, int index);
    return in_buffer[row] && in_row_q[index] ? difference(row, index) : '0;
  endfunction

  function automatic logic [63:0] eight_from(int first);
    for (int mac = 0; mac < MACS_PER_LANE; mac++) eight_from[8*mac+:8] = operand(0, first + mac);
  endfunction

  function automatic logic [7:0] rectified(int index);
    logic negative;
    negative = difference(0, index) > command_i.input_limit;
    return (negative ? now_q.drop_negative : now_q.drop_positive) ? '0 : operand(0, index);
  endfunction

  always_ff @(posedge clk_i) begin
    if (now_q.valid && now_q.shared) begin : share
      logic [63:0] eight;
      // When a band is shared, each of its rows gives one byte.
      eight = eight_from(0) | 64'({operand(2, 0), operand(1, 0), 8'd0});
      // A pick's window has one byte inside its buffer, which marks the weight to keep.
      if (command_i.mode == MODE_PICK) begin
        for (int mac = 0; mac < MACS_PER_LANE; mac++) eight[8*mac+:8] = 8'(in_row_q[mac]);
      end
      operands_o <= {LANES{eight}};
      for (int split = 1; split <= SPLITS; split++) begin
        if (command_i.split == 2'(split)) begin
          for (int team = 1; team < 1 << split; team++) begin
            eight = eight_from(MACS_PER_LANE * team);
            for (int lane = 0; lane < LANES >> split; lane++) begin
              operands_o[64*(team*(LANES>>split)+lane)+:64] <= eight;
            end
          end
        end
      end
    end else if (now_q.valid && command_i.banded) begin
      for (int lane = 0; lane < LANES; lane++) begin
        operands_o[64*lane+:32] <= {8'd0, operand(2, lane), operand(1, lane), operand(0, lane)};
        operands_o[64*lane+32+:32] <= command_i.hold ? {8'd0, operands_o[64*lane+:24]} : '0;
      end
    end else if (now_q.valid) begin
      for (int lane = 0; lane < LANES; lane++) operands_o[64*lane+:64] <= 64'(rectified(lane));
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (window_i.rows[1]) assert (command_i.banded) else $fatal(1, "a step reads a band unasked");
  end
`endif
endmodule
