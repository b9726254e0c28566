// Every memory of the NPU: one write port and one registered read port. Swap in SRAM macros here.
// What was read holds until the next read. Nothing depends on reading a word while it is written.
module npu_ram #(
    parameter int WIDTH = 32,
    parameter int DEPTH = 16,
    parameter int ENABLES = 1,  // equal parts of a word that can be written alone
    localparam int INDEX_BITS = $clog2(DEPTH)
) (
    input logic clk_i,

    input logic                  write_i,
    input logic [   ENABLES-1:0] write_enables_i,
    input logic [INDEX_BITS-1:0] write_index_i,
    input logic [     WIDTH-1:0] write_data_i,

    input  logic                  read_i,
    input  logic [INDEX_BITS-1:0] read_index_i,
    output logic [     WIDTH-1:0] read_data_o
);
  localparam int PART = WIDTH / ENABLES;

  (* no_rw_check *) logic [WIDTH-1:0] words[DEPTH];

  always_ff @(posedge clk_i) if (read_i) read_data_o <= words[read_index_i];

  if (ENABLES == 1) begin : g_whole
    always_ff @(posedge clk_i) if (write_i && write_enables_i) words[write_index_i] <= write_data_i;
  end else begin : g_parts
    always_ff @(posedge clk_i) begin
      if (write_i) begin
        // Unrolled, every part would be tested in every simulated cycle, written or not.
        /* verilator unroll_disable */
        for (int part = 0; part < ENABLES; part++) begin
          if (write_enables_i[part]) words[write_index_i][PART*part+:PART] <= write_data_i[PART*part+:PART];
        end
      end
    end
  end
endmodule
