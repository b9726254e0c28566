// TFLite's 8-bit softmax, on one value a cycle for every four lanes, and on as many rows at a time.
//
// It passes over those rows three times: for the greatest value of each, for the total of its
// exponentials, and for the results. The gather, the tables and the requantizer do most of the work.
module npu_softmax
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter  int LANES = 4,
    localparam int SLOTS = LANES / SOFTMAX_LANES
) (
    input logic clk_i,
    input logic rst_ni,

    input  compute_t command_i,
    input  logic     start_i,
    output logic     busy_o,
    output logic     ended_o,    // with the last step

    output window_t             window_o,
    input  logic [64*LANES-1:0] operands_i,  // six cycles later

    output logic               look_up_o,
    output logic [8*SLOTS-1:0] distances_o,
    input  logic [8*LANES-1:0] powers_i,     // three cycles later

    output logic                multiply_o,
    output logic [32*SLOTS-1:0] values_o,
    output logic [32*SLOTS-1:0] factors_o,
    output logic [         5:0] shift_o,
    input  logic [32*SLOTS-1:0] products_i,  // four cycles later
    output step_t               step_o       // with multiply_o: where results go
);
  // The stages that a read passes, named after what their registers hold.
  localparam int WINDOW = 0, OPERANDS = 6, DISTANCES = 7, POWERS = 10, TERM = 11;
  localparam int SLOT_BITS = SLOTS > 1 ? $clog2(SLOTS) : 1;

  typedef enum logic [2:0] {
    IDLE,
    GREATEST,
    AWAIT_GREATEST,
    TOTALS,
    AWAIT_TOTALS,
    RECIPROCALS,
    RESULTS,
    AWAIT_RESULTS
  } state_e;

  // What travels with one read.
  typedef struct packed {
    logic greatest;
    logic total;
    logic result;
    logic first;  // of its row
    logic [SLOT_BITS-1:0] slot;
    length_t length;
  } read_t;

  state_e state_d, state_q;
  count_t rows_left_q, bytes_left;
  offset_t group_column_q, row_column_q, byte_q;
  logic [SLOT_BITS-1:0] slot_q;
  logic [3:0] waited_q;
  logic passing, ends_row, last_row, ends_pass, ends, start_reciprocals, reciprocals_done;

  assign last_row = rows_left_q == count_t'(slot_q) + 1'b1;

  npu_loop u_bytes (
      .clk_i,
      .count_i  (command_i.run_bytes),
      .stride_i (length_t'(SLOTS)),
      .start_i,
      .advance_i(passing),
      .left_o   (bytes_left),
      .last_o   (ends_row)
  );

  always_comb begin
    state_d = state_q;
    {passing, ends_pass, start_reciprocals, ends} = '0;
    case (state_q)
      IDLE: if (start_i) state_d = GREATEST;
      GREATEST, TOTALS, RESULTS: begin
        passing   = 1'b1;
        ends_pass = ends_row && (last_row || slot_q == SLOT_BITS'(SLOTS - 1));
        if (ends_pass) begin
          if (state_q == GREATEST) state_d = AWAIT_GREATEST;
          else if (state_q == TOTALS) state_d = AWAIT_TOTALS;
          else if (last_row) state_d = AWAIT_RESULTS;
          else state_d = GREATEST;
        end
      end
      AWAIT_GREATEST: state_d = TOTALS;
      AWAIT_TOTALS: begin
        start_reciprocals = waited_q == 4'(TERM + 1);
        if (start_reciprocals) state_d = RECIPROCALS;
      end
      RECIPROCALS: if (reciprocals_done) state_d = RESULTS;
      default: begin
        ends = waited_q == 4'(POWERS + 1);
        if (ends) state_d = IDLE;
      end
    endcase
    if (!rst_ni) state_d = IDLE;
  end

  localparam int READ_BITS = $bits(read_t);

  logic [READ_BITS*(TERM+1)-1:0] reads_q;
  read_t starting, at_operands, at_distances, at_powers, at_term;
  length_t read_length;
  logic unused_bits;

  assign read_length = ends_row ? length_t'(bytes_left) : length_t'(SLOTS);
  assign starting = {state_q == GREATEST, state_q == TOTALS, state_q == RESULTS, byte_q == 0, slot_q, read_length};
  assign at_operands = reads_q[READ_BITS*OPERANDS+:READ_BITS];
  assign at_distances = reads_q[READ_BITS*DISTANCES+:READ_BITS];
  assign at_powers = reads_q[READ_BITS*POWERS+:READ_BITS];
  assign at_term = reads_q[READ_BITS*TERM+:READ_BITS];
  assign unused_bits = ^{command_i, operands_i, bytes_left, at_operands, at_distances, at_powers, at_term};

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    busy_o  <= rst_ni && (start_i || busy_o && !ends);
    ended_o <= rst_ni && ends;
    if (state_q == IDLE) begin
      {reads_q, window_o, byte_q, slot_q} <= '0;
      rows_left_q <= command_i.channels;
      {group_column_q, row_column_q} <= {2{command_i.first_column}};
    end else begin
      waited_q <= passing ? '0 : waited_q + 1'b1;
      reads_q <= {reads_q[READ_BITS*TERM-1:READ_BITS*WINDOW], starting};
      window_o.column <= row_column_q + byte_q;
      window_o.length <= read_length;
      window_o.rows <= BAND_ROWS'(passing);
      if (passing) byte_q <= ends_row ? '0 : byte_q + offset_t'(SLOTS);
      if (passing && ends_row) begin
        slot_q <= ends_pass ? '0 : slot_q + 1'b1;
        row_column_q <= ends_pass && state_q != RESULTS ? group_column_q : row_column_q + command_i.column_step;
      end
      if (ends_pass && state_q == RESULTS) begin
        rows_left_q <= rows_left_q - count_t'(SLOTS);
        group_column_q <= row_column_q + command_i.column_step;
      end
    end
  end

  // The values. The command's zero point is the least value, so operands are unsigned and padding is 0.

  logic [8*SLOTS-1:0] greatest_q;
  logic [7:0] candidate_q;
  logic [23:0] term_q;
  logic [32*SLOTS-1:0] newton_values, newton_factors, estimates, powers_q;
  logic [4*SLOTS-1:0] shifts;
  logic [31:0] reciprocal_q;
  logic [5:0] shift_q;
  count_t next_row_q;
  logic newton;

  assign look_up_o = at_distances.total || at_distances.result;
  assign multiply_o = newton || step_o.last;
  assign values_o = newton ? newton_values : powers_q;
  assign factors_o = newton ? newton_factors : {SLOTS{reciprocal_q}};
  assign shift_o = newton ? 6'd31 : shift_q;

  function automatic logic [7:0] greatest_operand();
    logic [8*SLOTS-1:0] tree;
    for (int slot = 0; slot < SLOTS; slot++) tree[8*slot+:8] = operands_i[64*slot+:8];
    for (int half = SLOTS / 2; half > 0; half /= 2) begin
      for (int i = 0; i < half; i++) if (tree[8*(half+i)+:8] > tree[8*i+:8]) tree[8*i+:8] = tree[8*(half+i)+:8];
    end
    return tree[7:0];
  endfunction

  // Totals have 19 bits after the point, and exponentials 31.
  function automatic logic [23:0] rounded_powers(length_t length);
    rounded_powers = '0;
    for (int slot = 0; slot < SLOTS; slot++) begin
      if (length_t'(slot) < length) rounded_powers += 24'(powers_i[32*slot+12+:19]) + 24'(powers_i[32*slot+11]);
    end
  endfunction

  always_ff @(posedge clk_i) begin
    step_o.last <= rst_ni && at_powers.result;
    if (state_q == IDLE) begin
      step_o <= '0;
      next_row_q <= command_i.destination;
    end else begin
      if (at_operands.greatest) candidate_q <= greatest_operand();
      for (int slot = 0; slot < SLOTS; slot++) begin
        distances_o[8*slot+:8] <= greatest_q[8*at_operands.slot+:8] - operands_i[64*slot+:8];
      end
      if (at_distances.greatest) begin
        if (at_distances.first || candidate_q > greatest_q[8*at_distances.slot+:8]) begin
          greatest_q[8*at_distances.slot+:8] <= candidate_q;
        end
      end
      if (at_powers.total) term_q <= rounded_powers(at_powers.length);
      if (at_powers.result) begin : scale
        logic [31:0] estimate;
        logic [ 3:0] moved;
        estimate = estimates[32*at_powers.slot+:32];
        moved = shifts[4*at_powers.slot+:4];
        powers_q <= powers_i;
        reciprocal_q <= estimate[31:30] != 0 ? 32'h7fff_ffff : estimate << 1;
        // The shift is 65 less the total's move. From 63 up, every result is 0.
        shift_q <= moved < 2 ? 6'd63 : 6'd1 - 6'(moved);
        step_o.written <= at_powers.length;
        step_o.destination <= at_powers.first ? next_row_q : step_o.destination + count_t'(SLOTS);
        if (at_powers.first) next_row_q <= next_row_q + command_i.output_step;
      end
    end
  end

  npu_reciprocal #(
      .SLOTS(SLOTS)
  ) u_reciprocal (
      .clk_i,
      .rst_ni,
      .add_i      (at_term.total),
      .restart_i  (at_term.first),
      .slot_i     (SLOTS'(1) << at_term.slot),
      .term_i     (term_q),
      .start_i    (start_reciprocals),
      .done_o     (reciprocals_done),
      .multiply_o (newton),
      .values_o   (newton_values),
      .factors_o  (newton_factors),
      .products_i,
      .estimates_o(estimates),
      .shifts_o   (shifts)
  );

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && start_i) assert (state_q == IDLE) else $fatal(1, "a softmax starts during another");
    if (rst_ni && newton) assert (!step_o.last) else $fatal(1, "a result meets a Newton step");
  end
`endif
endmodule
