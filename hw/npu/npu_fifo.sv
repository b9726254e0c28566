// A first-in first-out queue whose head waits in the read register of its memory.
module npu_fifo #(
    parameter int WIDTH = 8,
    parameter int DEPTH = 16  // a power of two
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic             push_i,
    input  logic [WIDTH-1:0] data_i,
    output logic             full_o,

    output logic             valid_o,
    output logic [WIDTH-1:0] data_o,
    input  logic             pop_i,

    output logic empty_o  // falls a cycle before valid_o rises
);
  localparam int INDEX_BITS = $clog2(DEPTH);

  // The extra bit tells full from empty.
  logic [INDEX_BITS:0] written_q, read_q;
  logic read;

  assign empty_o = written_q == read_q && !valid_o;
  assign read = written_q != read_q && (!valid_o || pop_i);

  npu_ram #(
      .WIDTH(WIDTH),
      .DEPTH(DEPTH)
  ) u_ram (
      .clk_i,
      .write_i        (push_i),
      .write_enables_i(1'b1),
      .write_index_i  (written_q[INDEX_BITS-1:0]),
      .write_data_i   (data_i),
      .read_i         (read),
      .read_index_i   (read_q[INDEX_BITS-1:0]),
      .read_data_o    (data_o)
  );

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      written_q <= '0;
      read_q <= '0;
      valid_o <= 1'b0;
      full_o <= 1'b0;
    end else begin
      if (push_i) begin
        written_q <= written_q + 1'b1;
        full_o <= ((written_q + 1'b1) ^ read_q) == {1'b1, INDEX_BITS'(0)};
      end
      if (pop_i) valid_o <= 1'b0;
      if (read) begin
        read_q  <= read_q + 1'b1;
        valid_o <= 1'b1;
        full_o  <= 1'b0;
      end
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && push_i) assert (!full_o) else $fatal(1, "push into a full FIFO");
    if (rst_ni && pop_i) assert (valid_o) else $fatal(1, "pop from an empty FIFO");
  end
`endif
endmodule
