// The weight memory. It is written a beat at a time and read a row at a time, 8 bytes for each lane.
module npu_weights
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4,
    parameter int ROWS  = 64
) (
    input logic clk_i,

    input logic                 write_i,
    input count_t               write_address_i,
    input logic [BEAT_BITS-1:0] write_data_i,

    input  logic                             read_i,
    input  logic [         $clog2(ROWS)-1:0] read_row_i,
    output logic [LANES*MACS_PER_LANE*8-1:0] read_data_o  // two cycles later
);
  localparam int COLUMNS = LANES * MACS_PER_LANE / BEAT_BYTES;
  localparam int COLUMN_BITS = $clog2(COLUMNS);

  logic [LANES*MACS_PER_LANE*8-1:0] row;
  logic unused_address;

  assign unused_address = ^write_address_i;
  always_ff @(posedge clk_i) read_data_o <= row;

  for (genvar column = 0; column < COLUMNS; column++) begin : g_column
    npu_ram #(
        .WIDTH(BEAT_BITS),
        .DEPTH(ROWS)
    ) u_ram (
        .clk_i,
        .write_i        (write_i && write_address_i[4+:COLUMN_BITS] == COLUMN_BITS'(column)),
        .write_enables_i(1'b1),
        .write_index_i  (write_address_i[4+COLUMN_BITS+:$clog2(ROWS)]),
        .write_data_i,
        .read_i,
        .read_index_i   (read_row_i),
        .read_data_o    (row[BEAT_BITS*column+:BEAT_BITS])
    );
  end
endmodule
