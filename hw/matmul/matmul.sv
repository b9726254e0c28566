// Multiplies rows of int8 data by a matrix of int8 weights that it holds. It first takes the DEPTH rows
// of the matrix. It then gives COLUMNS sums for each row of data, until the row that is marked last.
module matmul #(
    parameter int DEPTH   = 8,
    parameter int COLUMNS = 8
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic                    weights_valid_i,
    output logic                    weights_ready_o,
    input  logic [COLUMNS-1:0][7:0] weights_data_i,

    input  logic                  rows_valid_i,
    output logic                  rows_ready_o,
    input  logic [DEPTH-1:0][7:0] rows_data_i,
    input  logic                  rows_last_i,

    output logic                     sums_valid_o,
    input  logic                     sums_ready_i,
    output logic [COLUMNS-1:0][31:0] sums_data_o
);
  logic [$clog2(DEPTH+1)-1:0] loaded_q;  // the rows of the matrix that have arrived
  logic weights_taken, row_taken;

  assign weights_ready_o = 32'(loaded_q) < DEPTH;
  // A row is taken when the matrix is complete, and the register of the sums is free or about to be.
  assign rows_ready_o = !weights_ready_o && (!sums_valid_o || sums_ready_i);
  assign weights_taken = weights_valid_i && weights_ready_o;
  assign row_taken = rows_valid_i && rows_ready_o;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      loaded_q <= '0;
      sums_valid_o <= 1'b0;
    end else begin
      if (weights_taken) loaded_q <= loaded_q + 1'b1;
      else if (row_taken && rows_last_i) loaded_q <= '0;
      sums_valid_o <= row_taken || (sums_valid_o && !sums_ready_i);
    end
  end

  function automatic logic signed [31:0] dot(logic [DEPTH-1:0][7:0] row, logic [DEPTH-1:0][7:0] column);
    dot = 0;
    for (int i = 0; i < DEPTH; i++) begin
      dot += 32'(signed'(row[i])) * 32'(signed'(column[i]));  // your arithmetic
    end
  endfunction

  for (genvar column = 0; column < COLUMNS; column++) begin : g_column
    logic [DEPTH-1:0][7:0] weights_q;
    always_ff @(posedge clk_i) begin
      if (weights_taken) weights_q[32'(loaded_q)] <= weights_data_i[column];
      if (row_taken) sums_data_o[column] <= dot(rows_data_i, weights_q);
    end
  end
endmodule
