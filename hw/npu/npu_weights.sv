// The weight memory, read a row at a time with 8 bytes for each lane, and the register that hands the
// MACs their weights. Loads write it a beat at a time, in the cycles in which the lanes do not fill it.
module npu_weights
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4,
    parameter int ROWS  = 64
) (
    input logic clk_i,

    input  logic                 load_valid_i,
    input  count_t               load_address_i,
    input  logic [BEAT_BITS-1:0] load_beat_i,
    output logic                 load_ready_o,

    input logic [64*LANES-1:0] operands_i,
    input logic                fill_i,       // with the first lane's operands
    input count_t              fill_index_i, // in eights of bytes

    input logic                    read_i,
    input logic [$clog2(ROWS)-1:0] read_row_i,

    // The weights stay as they are unless one of these is set.
    input  logic                take_row_i,      // a cycle after read_i
    input  logic                take_ones_i,
    input  logic                take_factors_i,  // each lane's first operand, and zeros
    output logic [64*LANES-1:0] weights_o
);
  localparam int COLUMNS = LANES * MACS_PER_LANE / BEAT_BYTES;
  localparam int COLUMN_BITS = $clog2(COLUMNS);

  logic [64*LANES-1:0] row;
  logic [BEAT_BITS-1:0] beat_q;
  count_t index_q;  // in beats
  logic [1:0] halves_q;
  logic unused_address;

  assign unused_address = ^{load_address_i, index_q};
  assign load_ready_o = !fill_i;

  always_ff @(posedge clk_i) begin
    halves_q <= fill_i ? {fill_index_i[0], !fill_index_i[0]} : {2{load_valid_i}};
    if (fill_i) {index_q, beat_q} <= {fill_index_i >> 1, {2{operands_i[63:0]}}};
    else if (load_valid_i) {index_q, beat_q} <= {load_address_i >> 4, load_beat_i};
  end

  always_ff @(posedge clk_i) begin
    if (take_row_i) weights_o <= row;
    else if (take_ones_i) weights_o <= {LANES{64'h0101_0101_0101_0101}};
    else if (take_factors_i) weights_o <= operands_i & {LANES{64'hff}};
  end

  npu_ram #(
      .WIDTH      (64 * LANES),
      .DEPTH      (ROWS),
      .ENABLES    (LANES),
      .WRITE_WIDTH(BEAT_BITS)
  ) u_ram (
      .clk_i,
      .write_i        (halves_q != '0),
      .write_enables_i(LANES'(halves_q) << 2 * index_q[COLUMN_BITS-1:0]),
      .write_index_i  (index_q[COLUMN_BITS+:$clog2(ROWS)]),
      .write_data_i   (beat_q),
      .read_i,
      .read_index_i   (read_row_i),
      .read_data_o    (row)
  );

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (take_row_i) assert (!take_ones_i) else $fatal(1, "a step takes two kinds of weights");
  end
`endif
endmodule
