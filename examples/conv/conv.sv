// An int8 convolution engine. The host fills a buffer with a patch of the input, and another with the
// weights of LANES output channels. After `start`, their int32 sums stream out, pixel by pixel.
module conv #(
    parameter int LANES = 16,
    parameter int DEPTH = 8,
    parameter int PATCH_WORDS = 4096,
    parameter int WEIGHT_WORDS = 512
) (
    input logic clk_i,
    input logic rst_ni,

    input logic                           patch_we_i,
    input logic [$clog2(PATCH_WORDS)-1:0] patch_addr_i,
    input logic [            DEPTH*8-1:0] patch_wdata_i,

    input logic                            weights_we_i,
    input logic [$clog2(WEIGHT_WORDS)-1:0] weights_addr_i,
    input logic [       LANES*DEPTH*8-1:0] weights_wdata_i,

    // Steady from `start` until the last sums are out.
    input conv_pkg::job_t                   job_i,
    input logic           [LANES-1:0][31:0] bias_i,
    input logic                             start_i,

    output logic                   sums_valid_o,
    input  logic                   sums_ready_i,
    output logic [LANES-1:0][31:0] sums_data_o,

    output logic [63:0] compute_cycles_o
);
  logic advance;
  assign advance = !sums_valid_o || sums_ready_i;

  // Stage 1 walks the words of each window.
  logic running_q;
  logic [7:0] row_q, column_q;
  logic [1:0] kernel_row_q;
  logic [15:0] word_q, row_start_q, window_q, line_q;
  logic [$clog2(WEIGHT_WORDS)-1:0] weight_q;
  logic run_ends, window_ends, row_ends;
  assign run_ends = word_q == job_i.run - 16'd1;
  assign window_ends = run_ends && kernel_row_q == job_i.kernel_rows - 2'd1;
  assign row_ends = window_ends && column_q == job_i.columns - 8'd1;

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      {row_q, column_q, kernel_row_q, word_q, row_start_q, window_q, line_q, weight_q} <= '0;
    end else if (running_q && advance) begin
      word_q   <= run_ends ? '0 : word_q + 16'd1;
      weight_q <= window_ends ? '0 : weight_q + 1'b1;
      if (run_ends) {kernel_row_q, line_q} <= window_ends ? '0 : {kernel_row_q + 2'd1, line_q + job_i.line};
      if (window_ends) {column_q, window_q} <= row_ends ? '0 : {column_q + 8'd1, window_q + job_i.column_step};
      if (row_ends) {row_q, row_start_q} <= {row_q + 8'd1, row_start_q + job_i.row_step};
    end
  end

  // Stage 2 holds what the buffers gave.
  logic [DEPTH*8-1:0] patch[PATCH_WORDS];
  logic [DEPTH*8-1:0] pixel_q;
  logic fetched_q, first_q, last_q;

  always_ff @(posedge clk_i) begin
    if (patch_we_i) patch[patch_addr_i] <= patch_wdata_i;
    if (running_q && advance) begin
      pixel_q <= patch[$clog2(PATCH_WORDS)'(row_start_q+window_q+line_q+word_q)];
      first_q <= word_q == 0 && kernel_row_q == 0;
      last_q  <= window_ends;
    end
  end

  function automatic logic signed [31:0] dot(logic [DEPTH*8-1:0] pixel, logic [DEPTH*8-1:0] taps);
    dot = 0;
    for (int i = 0; i < DEPTH; i++) begin
      dot += 32'(signed'(pixel[8*i+:8])) * (32'(signed'(taps[8*i+:8])) - 32'(job_i.weight_zero_point));
    end
  endfunction

  // Stage 3 sums, in the register that the stream reads.
  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    logic [DEPTH*8-1:0] weights[WEIGHT_WORDS];
    logic [DEPTH*8-1:0] taps_q;
    always_ff @(posedge clk_i) begin
      if (weights_we_i) weights[weights_addr_i] <= weights_wdata_i[lane*DEPTH*8+:DEPTH*8];
      if (running_q && advance) taps_q <= weights[weight_q];
      if (fetched_q && advance) begin
        sums_data_o[lane] <= (first_q ? bias_i[lane] : sums_data_o[lane]) + dot(pixel_q, taps_q);
      end
    end
  end

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      running_q <= 1'b0;
      fetched_q <= 1'b0;
      sums_valid_o <= 1'b0;
      compute_cycles_o <= '0;
    end else begin
      if (start_i) running_q <= 1'b1;
      else if (advance && row_ends && row_q == job_i.rows - 8'd1) running_q <= 1'b0;
      if (advance) begin
        fetched_q <= running_q;
        sums_valid_o <= fetched_q && last_q;
        compute_cycles_o <= compute_cycles_o + 64'(fetched_q);
      end
    end
  end
endmodule
