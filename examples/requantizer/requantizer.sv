// Scales LANES int32 sums to bytes in each cycle, rounding twice as TFLite's convolutions do.
module requantizer #(
    parameter int LANES = 8
) (
    input logic clk_i,
    input logic rst_ni,

    // Steady during a layer. Nine bits hold an int8 or a uint8.
    input logic signed [8:0] zero_point_i,
    input logic signed [8:0] minimum_i,
    input logic signed [8:0] maximum_i,

    input  logic                   s_axis_tvalid_i,
    output logic                   s_axis_tready_o,
    input  logic [LANES-1:0][31:0] s_axis_tdata_i,
    input  logic [LANES-1:0][31:0] s_axis_multiplier_i,
    input  logic [LANES-1:0][ 4:0] s_axis_right_shift_i,

    output logic                  m_axis_tvalid_o,
    input  logic                  m_axis_tready_i,
    output logic [LANES-1:0][7:0] m_axis_tdata_o
);
  // Two stages, which move together: multiply, then shift and clamp.
  logic advance, scaled_valid_q;
  assign advance = !m_axis_tvalid_o || m_axis_tready_i;
  assign s_axis_tready_o = advance;

  always_ff @(posedge clk_i or negedge rst_ni) begin
    if (!rst_ni) begin
      scaled_valid_q  <= 1'b0;
      m_axis_tvalid_o <= 1'b0;
    end else if (advance) begin
      scaled_valid_q  <= s_axis_tvalid_i;
      m_axis_tvalid_o <= scaled_valid_q;
    end
  end

  // sum * multiplier / 2**31, ties up.
  function automatic logic signed [31:0] scale(logic signed [31:0] sum, logic signed [31:0] multiplier);
    return 32'((64'(sum) * 64'(multiplier) + 64'sd1073741824) >>> 31);
  endfunction

  // scaled / 2**shift, ties away from zero, then the zero point and the bounds.
  function automatic logic [7:0] narrow(logic signed [31:0] scaled, logic [4:0] shift);
    logic signed [33:0] half, level;
    half  = shift == 0 ? 34'sd0 : (34'sd1 <<< (shift - 5'd1)) - 34'(scaled < 0);
    level = ((34'(scaled) + half) >>> shift) + 34'(zero_point_i);
    if (level < 34'(minimum_i)) return minimum_i[7:0];
    if (level > 34'(maximum_i)) return maximum_i[7:0];
    return level[7:0];
  endfunction

  for (genvar lane = 0; lane < LANES; lane++) begin : g_lane
    logic signed [31:0] scaled_q;
    logic [4:0] shift_q;
    always_ff @(posedge clk_i) begin
      if (advance) begin
        scaled_q <= scale(s_axis_tdata_i[lane], s_axis_multiplier_i[lane]);
        shift_q <= s_axis_right_shift_i[lane];
        m_axis_tdata_o[lane] <= narrow(scaled_q, shift_q);
      end
    end
  end
endmodule
