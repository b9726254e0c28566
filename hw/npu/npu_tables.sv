// A table of 256 bytes for each lane. For a function of one value they are all alike. For a softmax,
// each four lanes look up one index together, and hold the four bytes of its exponential.
module npu_tables
  import npu_isa_pkg::*;
#(
    parameter int LANES = 4
) (
    input logic clk_i,

    input logic softmax_i,

    // Eight entries at a time, from the lane of a weight row that the index names. For a softmax, each
    // 32 writes go to another lane of the four.
    input logic                write_i,
    input logic [         6:0] write_index_i,
    input logic [64*LANES-1:0] row_i,

    input  logic                             read_i,
    input  logic [              8*LANES-1:0] results_i,
    input  logic [8*LANES/SOFTMAX_LANES-1:0] distances_i,  // stand for the results in a softmax
    output logic [              8*LANES-1:0] entries_o     // three cycles later
);
  logic [SOFTMAX_LANES-1:0] writers_q;
  logic [4:0] write_index_q;
  logic [63:0] write_data_q;
  logic [8*LANES-1:0] indices_q, read_indices_q;
  logic indexed_q, read_q, unused_bits;

  assign unused_bits = ^read_indices_q;

  always_ff @(posedge clk_i) begin
    writers_q <= !write_i ? '0 : softmax_i ? 4'b0001 << write_index_i[6:5] : '1;
    if (write_i) begin
      write_index_q <= write_index_i[4:0];
      write_data_q  <= row_i[64*write_index_i[$clog2(LANES)-1:0]+:64];
    end

    {read_q, indexed_q} <= {indexed_q, read_i};
    if (indexed_q) read_indices_q <= indices_q;
    if (read_i && softmax_i) begin
      for (int four = 0; four < LANES / SOFTMAX_LANES; four++) begin
        indices_q[32*four+:32] <= {SOFTMAX_LANES{distances_i[8*four+:8]}};
      end
    end else if (read_i) indices_q <= results_i;
  end

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    logic [63:0] word;

    always_ff @(posedge clk_i) if (read_q) entries_o[8*lane+:8] <= 8'(word >> {read_indices_q[8*lane+:3], 3'd0});

    npu_ram #(
        .WIDTH(64),
        .DEPTH(TABLE_BYTES / 8)
    ) u_ram (
        .clk_i,
        .write_i        (writers_q[lane%SOFTMAX_LANES]),
        .write_enables_i(1'b1),
        .write_index_i  (write_index_q),
        .write_data_i   (write_data_q),
        .read_i         (indexed_q),
        .read_index_i   (indices_q[8*lane+3+:5]),
        .read_data_o    (word)
    );
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (write_i) assert (!read_i) else $fatal(1, "a table is read while it is written");
  end
`endif
endmodule
