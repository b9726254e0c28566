// An output-stationary systolic array for int8. Data flows to the right, weights flow down, and each
// cell keeps one sum. A packet of operands is one tile, and its sums leave a row at a time while the
// next tile enters.
module systolic #(
    parameter int ROWS = 8,
    parameter int COLUMNS = 8
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic                    operands_valid_i,
    output logic                    operands_ready_o,
    input  logic [   ROWS-1:0][7:0] operands_data_i,
    input  logic [COLUMNS-1:0][7:0] operands_weights_i,
    input  logic                    operands_last_i,

    output logic                     sums_valid_o,
    input  logic                     sums_ready_i,
    output logic [COLUMNS-1:0][31:0] sums_data_o
);
  // A beat is a wave that crosses the array. It reaches cell (row, column) at stage row + column.
  localparam int Stages = ROWS + COLUMNS;
  // Tiles end at least this far apart, so that a row is read out before its next sums arrive.
  localparam int Spacing = ROWS > COLUMNS ? ROWS : COLUMNS;

  logic [Stages-1:0] first_q, last_q;  // which stages hold the first and the last beat of a tile
  logic between_tiles_q;
  logic [$clog2(Spacing+1)-1:0] wait_q;  // cycles until another tile may end

  // The whole array stands still while a row of sums waits to be taken.
  logic advance, taken, tile_ends;
  assign advance = !sums_valid_o || sums_ready_i;
  assign operands_ready_o = advance && !(operands_last_i && wait_q != 0);
  assign taken = operands_valid_i && operands_ready_o;
  assign tile_ends = taken && operands_last_i;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      last_q <= '0;
      between_tiles_q <= 1'b1;
      wait_q <= '0;
      sums_valid_o <= 1'b0;
    end else if (advance) begin
      last_q <= {last_q[Stages-2:0], tile_ends};
      if (taken) between_tiles_q <= operands_last_i;
      if (tile_ends) wait_q <= $bits(wait_q)'(Spacing - 1);
      else if (wait_q != 0) wait_q <= wait_q - 1'b1;
      sums_valid_o <= |last_q[COLUMNS+:ROWS];
    end
  end

  always_ff @(posedge clk_i) if (advance) first_q <= {first_q[Stages-2:0], between_tiles_q};

  // Each row and column is a shift register. Its first stages skew it, and the rest lie in its cells.
  for (genvar row = 0; row < ROWS; row++) begin : g_data
    logic [row+COLUMNS-1:0][7:0] stages_q;
    // A cycle with no beat sends zeros, which add nothing.
    always_ff @(posedge clk_i) begin
      if (advance) stages_q <= $bits(stages_q)'({stages_q, taken ? operands_data_i[row] : 8'd0});
    end
  end

  for (genvar column = 0; column < COLUMNS; column++) begin : g_weights
    logic [column+ROWS-1:0][7:0] stages_q;
    always_ff @(posedge clk_i) begin
      if (advance) stages_q <= $bits(stages_q)'({stages_q, operands_weights_i[column]});
    end
  end

  logic [31:0] results_q[ROWS][COLUMNS];

  for (genvar row = 0; row < ROWS; row++) begin : g_row
    for (genvar column = 0; column < COLUMNS; column++) begin : g_cell
      localparam int Stage = row + column;
      logic signed [7:0] data, weight;
      logic signed [31:0] sum_d, sum_q;
      assign data = g_data[row].stages_q[Stage];
      assign weight = g_weights[column].stages_q[Stage];
      assign sum_d = (first_q[Stage] ? 0 : sum_q) + 32'(data) * 32'(weight);

      always_ff @(posedge clk_i) begin
        if (advance) sum_q <= sum_d;
        if (advance && last_q[Stage]) results_q[row][column] <= sum_d;
      end
    end
  end

  // A row is complete once the tile's last beat has passed its last cell.
  always_ff @(posedge clk_i) begin
    for (int row = 0; row < ROWS; row++) begin
      if (advance && last_q[COLUMNS+row]) begin
        for (int column = 0; column < COLUMNS; column++) sums_data_o[column] <= results_q[row][column];
      end
    end
  end
endmodule
