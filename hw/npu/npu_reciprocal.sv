// The totals of a softmax's rows and then their reciprocals, as TFLite finds them: each total is moved
// up to between a half and one, and three Newton steps follow. The multipliers are the requantizer's.
module npu_reciprocal #(
    parameter int SLOTS = 1
) (
    input logic clk_i,
    input logic rst_ni,

    // Totals saturate at 2**31 - 1, and must end at 2**19 or more.
    input logic             add_i,
    input logic             restart_i,  // with add_i
    input logic [SLOTS-1:0] slot_i,     // one bit is set
    input logic [     23:0] term_i,

    input  logic start_i,
    output logic done_o,

    // Each product is divided by 2**31 and rounded, and comes back four cycles later.
    output logic                multiply_o,
    output logic [32*SLOTS-1:0] values_o,
    output logic [32*SLOTS-1:0] factors_o,
    input  logic [32*SLOTS-1:0] products_i,

    output logic [32*SLOTS-1:0] estimates_o,  // half of each reciprocal, which has 31 bits after the point
    output logic [ 4*SLOTS-1:0] shifts_o      // by how many bits each total was moved
);
  localparam int MOST_SHIFTS = 11, LATENCY = 4, NEWTON_STEPS = 3;
  // 1, 48/17 and -32/17, with 29 bits after the point.
  localparam logic [31:0] ONE = 32'd536870912, INTERCEPT = 32'd1515870810, SLOPE = -32'd1010580540;

  typedef enum logic [2:0] {
    IDLE,
    NORMALIZE,
    GUESS,    // estimate = INTERCEPT + SLOPE * total
    MEASURE,  // error = 1 - estimate * total
    CORRECT   // estimate += estimate * error
  } state_e;

  state_e state_d, state_q;
  logic [3:0] cycle_q;
  logic [1:0] step_q;
  logic [32*SLOTS-1:0] totals_q;
  logic ends_state;

  assign factors_o = state_q == CORRECT ? estimates_o : totals_q;

  always_comb begin
    state_d = state_q;
    {ends_state, multiply_o} = '0;
    case (state_q)
      IDLE: if (start_i) state_d = NORMALIZE;
      NORMALIZE: begin
        ends_state = cycle_q == 4'(MOST_SHIFTS - 1);
        if (ends_state) state_d = GUESS;
      end
      default: begin
        multiply_o = cycle_q == 0;
        ends_state = cycle_q == 4'(LATENCY);
        if (ends_state) begin
          if (state_q == MEASURE) state_d = CORRECT;
          else if (state_q == CORRECT && step_q == 2'(NEWTON_STEPS - 1)) state_d = IDLE;
          else state_d = MEASURE;
        end
      end
    endcase
    if (!rst_ni) state_d = IDLE;
  end

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    cycle_q <= state_q == IDLE || ends_state ? '0 : cycle_q + 1'b1;
    done_o  <= rst_ni && state_q == CORRECT && state_d == IDLE;

    if (add_i) begin
      for (int slot = 0; slot < SLOTS; slot++) begin : add
        logic [31:0] total;
        total = (restart_i ? '0 : totals_q[32*slot+:32]) + 32'(term_i);
        if (slot_i[slot]) totals_q[32*slot+:32] <= total[31] ? 32'h7fff_ffff : total;
      end
    end else if (start_i) begin
      {shifts_o, step_q} <= '0;
      values_o <= {SLOTS{SLOPE}};
      estimates_o <= {SLOTS{INTERCEPT}};
    end else if (state_q == NORMALIZE) begin
      for (int slot = 0; slot < SLOTS; slot++) begin
        if (!totals_q[32*slot+30]) begin
          totals_q[32*slot+:32] <= {1'b0, totals_q[32*slot+:30], 1'b0};
          shifts_o[4*slot+:4]   <= shifts_o[4*slot+:4] + 1'b1;
        end
      end
    end else if (ends_state) begin
      if (state_q == CORRECT) step_q <= step_q + 1'b1;
      for (int slot = 0; slot < SLOTS; slot++) begin : update
        logic [31:0] product, estimate;
        product  = products_i[32*slot+:32];
        estimate = estimates_o[32*slot+:32] + (state_q == CORRECT ? product << 2 : product);
        values_o[32*slot+:32] <= state_q == MEASURE ? ONE - product : estimate;
        if (state_q != MEASURE) estimates_o[32*slot+:32] <= estimate;
      end
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && (add_i || start_i)) begin
      assert (state_q == IDLE && add_i != start_i) else $fatal(1, "a total changes under its reciprocal");
    end
  end
`endif
endmodule
