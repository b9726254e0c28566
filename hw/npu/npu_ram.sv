// Every memory of the NPU: one write port and one registered read port. Swap in SRAM macros here.
// What was read holds until the next read. Nothing depends on reading a word while it is written.
module npu_ram #(
    parameter int WIDTH = 32,
    parameter int DEPTH = 16,
    parameter int ENABLES = 1,  // equal parts of a word that can be written alone
    parameter int WRITE_WIDTH = WIDTH,  // narrower data is repeated to fill a word
    localparam int INDEX_BITS = $clog2(DEPTH)
) (
    input logic clk_i,

    input logic                   write_i,
    input logic [    ENABLES-1:0] write_enables_i,
    input logic [ INDEX_BITS-1:0] write_index_i,
    input logic [WRITE_WIDTH-1:0] write_data_i,

    input  logic                  read_i,
    input  logic [INDEX_BITS-1:0] read_index_i,
    output logic [     WIDTH-1:0] read_data_o
);
  localparam int PART = WIDTH / ENABLES;

  (* no_rw_check *) logic [WIDTH-1:0] words[DEPTH];

  always_ff @(posedge clk_i) begin
    if (read_i) begin : read
      // The port is named only here, so that Verilator works its value out only when there is a read.
      logic [INDEX_BITS-1:0] index;
      index = read_index_i;
      read_data_o <= words[index];
    end
    if (write_i) begin
      // Eight parts at a time, so that a simulator can skip those that stay as they are.
      for (int first = 0; first < ENABLES; first += 8) begin
        if (8'(write_enables_i >> first) != '0) begin
          for (int part = first; part < first + 8 && part < ENABLES; part++) begin
            if (write_enables_i[part]) begin
`ifdef VERILATOR
              // Only this block touches the words, and it has read them already. A blocking write is
              // therefore the same, and need not be queued. Yosys would infer no memory from it.
              /* verilator lint_off BLKSEQ */
              words[write_index_i][PART*part+:PART] = write_data_i[PART*part%WRITE_WIDTH+:PART];
              /* verilator lint_on BLKSEQ */
`else
              words[write_index_i][PART*part+:PART] <= write_data_i[PART*part%WRITE_WIDTH+:PART];
`endif
            end
          end
        end
      end
    end
  end
endmodule
