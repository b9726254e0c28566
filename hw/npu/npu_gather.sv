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
      read_o[i] <= 1'b0;
      if (window_i.rows[i]) begin
        read_o[i] <= window_i.second || unsigned'(row) < OFFSET_BITS'(command_i.input_bytes);
        read_addresses_o[COUNT_BITS*i+:COUNT_BITS] <=
            (window_i.second ? '0 : command_i.source) + count_t'(row) + count_t'(window_i.column);
      end
    end
  end

  always_ff @(posedge clk_i) fault_o <= outside != '0;

  assign in_buffer = rows_read_q[3*BAND_ROWS+:BAND_ROWS];

  // Four bytes of a row, from byte 4 * four on. Each has lost the zero point, or is 0 outside the buffer.
  function automatic word_t four_of(int unsigned row, int unsigned four);
    word_t bytes;
    bytes = read_data_i[32*(WORD_BYTES/4*row+four)+:32];
    for (int i = 0; i < 4; i++) bytes[8*i+:8] -= zero_point_q;
    if (!in_buffer[row]) return '0;
    if (in_row_q[4*four+:4] == '1) return bytes;  // the usual case, which a simulator then passes quickly
    return bytes & byte_mask(in_row_q[4*four+:4]);
  endfunction

  // Each lane takes its own byte from three rows, and may hold the three that it had.
  function automatic logic [64*LANES-1:0] band_operands();
    for (int unsigned four = 0; four < LANES / 4; four++) begin : band_four
      word_t top, middle, bottom;
      top = four_of(0, four);
      middle = four_of(1, four);
      bottom = four_of(2, four);
      for (int unsigned i = 0; i < 4; i++) begin
        band_operands[32*(8*four+2*i)+:32] = {8'd0, bottom[8*i+:8], middle[8*i+:8], top[8*i+:8]};
        band_operands[32*(8*four+2*i+1)+:32] = command_i.hold ? 32'(operands_o[32*(8*four+2*i)+:24]) : '0;
      end
    end
  endfunction

  function automatic logic [7:0] rectified(logic [7:0] operand);
    return (operand > command_i.input_limit ? now_q.drop_negative : now_q.drop_positive) ? '0 : operand;
  endfunction

  // Each lane takes its own byte from one row.
  function automatic logic [64*LANES-1:0] own_operands();
    for (int unsigned four = 0; four < LANES / 4; four++) begin : own_four
      word_t operands;
      operands = four_of(0, four);
      for (int unsigned i = 0; i < 4; i++) begin
        own_operands[32*(8*four+2*i)+:32]   = 32'(rectified(operands[8*i+:8]));
        own_operands[32*(8*four+2*i+1)+:32] = '0;
      end
    end
  endfunction

  function automatic logic [63:0] eight_of(int unsigned team);
    return {four_of(0, 2 * team + 1), four_of(0, 2 * team)};
  endfunction

  // All the lanes of a team take the same eight bytes. A quad is half a lane.
  function automatic logic [64*LANES-1:0] shared_operands();
    logic [63:0] eight;
    eight = eight_of(0);
    // When a band is shared, each of its rows gives one byte.
    if (in_buffer[2:1] != '0) eight[23:8] |= {8'(four_of(2, 0)), 8'(four_of(1, 0))};
    // A pick's window has one byte inside its buffer, which marks the weight to keep.
    if (command_i.mode == MODE_PICK) begin
      for (int mac = 0; mac < MACS_PER_LANE; mac++) eight[8*mac+:8] = 8'(in_row_q[mac]);
    end
    for (int unsigned quad = 0; quad < 2 * LANES; quad++) begin
      shared_operands[32*quad+:32] = quad[0] ? eight[63:32] : eight[31:0];
    end
    for (int unsigned split = 1; split <= SPLITS; split++) begin
      if (command_i.split == 2'(split)) begin
        for (int unsigned team = 1; team < 1 << split; team++) begin
          eight = eight_of(team);
          for (int unsigned quad = 0; quad < 2 * LANES >> split; quad++) begin
            shared_operands[32*(team*(2*LANES>>split)+quad)+:32] = quad[0] ? eight[63:32] : eight[31:0];
          end
        end
      end
    end
  endfunction

  always_ff @(posedge clk_i) begin
    if (now_q.valid) begin
      if (!now_q.shared && command_i.banded) operands_o <= band_operands();
      else if (!now_q.shared) operands_o <= own_operands();
      else operands_o <= shared_operands();
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (window_i.rows[1]) assert (command_i.banded) else $fatal(1, "a step reads a band unasked");
  end
`endif
endmodule
