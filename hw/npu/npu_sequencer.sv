// Walks a compute command's loops, one step a cycle. From the outside in, they are: groups of
// channels, output rows, output columns, kernel rows, runs, and the steps of a run. A pair's steps
// stand in for the runs. Before them it loads the table, and then leaves a softmax to its own unit.
module npu_sequencer
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 4
) (
    input logic clk_i,
    input logic rst_ni,

    input  compute_t command_i,
    input  logic     start_i,
    output logic     ended_o,    // with the last step
    output logic     softmax_o,  // hands the command on
    output logic     fault_o,

    output step_t   step_o,
    output window_t window_o,
    output count_t  weight_row_o
);
  localparam int LANE_BITS = $clog2(LANES);

  typedef enum logic [2:0] {
    IDLE,
    TABLE,
    GROUP,  // sets the loops up, while the last group finishes with its scales
    BIASES,
    SCALES,
    STEPS
  } state_e;

  state_e state_d, state_q;
  logic pairs, fills, picks, softmaxes, keeps_factor, in_bands, stepping, unused_bits;

  assign pairs = command_i.mode == MODE_PAIR;
  assign fills = command_i.mode == MODE_FILL;
  assign picks = command_i.mode == MODE_PICK;
  assign softmaxes = command_i.mode == MODE_SOFTMAX;
  assign keeps_factor = command_i.formula == FORMULA_MULTIPLY && command_i.hold;
  assign in_bands = command_i.banded && command_i.mode != MODE_DOT;
  assign stepping = rst_ni && state_q == STEPS;

  // The loops

  localparam int BYTES = 0, RUNS = 1, KERNEL_ROWS = 2, COLUMNS = 3, ROWS = 4, CHANNELS = 5;

  count_t counts[6], left[6];
  length_t strides[6];
  logic [5:0] last, empty;
  logic [2:0] pair_cycles;
  logic ends_run, ends_kernel_row, ends_output, ends_row, ends_group, ends_command;

  // A formula's idle cycles leave the requantizer slots for the totals.
  always_comb begin
    case (command_i.formula)
      FORMULA_ADD, FORMULA_SUBTRACT, FORMULA_PRELU: pair_cycles = 3'd3;
      FORMULA_SQUARED_DIFFERENCE: pair_cycles = 3'd6;
      default: pair_cycles = keeps_factor ? 3'd1 : 3'd2;
    endcase
  end

  assign counts[BYTES] = command_i.run_bytes;
  assign counts[RUNS] = pairs ? count_t'(pair_cycles) : command_i.kernel_columns;
  assign counts[KERNEL_ROWS] = command_i.kernel_rows;
  assign counts[COLUMNS] = command_i.columns;
  assign counts[ROWS] = command_i.rows;
  assign counts[CHANNELS] = command_i.channels;

  assign strides[BYTES] = length_t'(MACS_PER_LANE) << command_i.split;
  assign strides[RUNS] = 7'd1;
  assign strides[KERNEL_ROWS] = in_bands ? length_t'(BAND_ROWS) : 7'd1;
  assign strides[COLUMNS] = 7'd1;
  assign strides[ROWS] = 7'd1;
  assign strides[CHANNELS] = length_t'(LANES) >> command_i.split;

  for (genvar loop = BYTES; loop <= CHANNELS; loop++) begin : g_loop
    localparam logic [5:0] INNER = 6'((1 << loop) - 1);

    assign empty[loop] = counts[loop] == 0;

    npu_loop u_loop (
        .clk_i,
        .count_i  (counts[loop]),
        .stride_i (strides[loop]),
        .start_i,
        .advance_i(stepping && (last & INNER) == INNER),
        .left_o   (left[loop]),
        .last_o   (last[loop])
    );
  end

  assign ends_run = last[BYTES];
  assign ends_kernel_row = &last[RUNS:0];
  assign ends_output = &last[KERNEL_ROWS:0];
  assign ends_row = &last[COLUMNS:0];
  assign ends_group = &last[ROWS:0];
  assign ends_command = &last;
  assign unused_bits = ^{command_i, left[RUNS], left[COLUMNS], left[ROWS]};

  // The states

  // Counts a table's writes, a fill's lanes and a pick's bytes.
  logic [6:0] tally_q;
  // Counts a pair's steps. A pair waits as long between groups, which keeps the requantizer's rhythm.
  logic [2:0] turn_q;
  logic malformed, ends_table, ends_turns, ends_weights;

  assign malformed = empty != '0 || command_i.mode > MODE_SOFTMAX ||
      command_i.split != 0 && command_i.mode != MODE_DOT || 32'(command_i.split) > most_splits(LANES) ||
      command_i.wide && !(command_i.weighted && command_i.formula == FORMULA_SUM) ||
      (pairs ? command_i.weighted || command_i.biased || command_i.scaled || command_i.suspend :
               command_i.formula > FORMULA_MIN);
  assign ends_table = tally_q == (softmaxes ? 7'd127 : 7'd31);
  assign ends_turns = !pairs || turn_q + 1'b1 == pair_cycles;
  // Whether the next output takes the rows of weights after this one's.
  assign ends_weights = ends_group || fills && &tally_q[LANE_BITS-1:0] || picks && &tally_q[2:0];

  always_comb begin
    state_d = state_q;
    case (state_q)
      IDLE:
      if (start_i && command_i.load_table) state_d = TABLE;
      else if (start_i) state_d = GROUP;
      TABLE: if (ends_table) state_d = GROUP;
      GROUP:
      if (softmaxes) state_d = IDLE;
      else if (command_i.biased || command_i.scaled) state_d = BIASES;
      else if (ends_turns) state_d = STEPS;
      BIASES:
      if (command_i.scaled) state_d = SCALES;
      else state_d = STEPS;
      SCALES: state_d = STEPS;
      default:
      if (ends_command) state_d = IDLE;
      else if (ends_group) state_d = GROUP;
    endcase
    if (!rst_ni || fault_o) state_d = IDLE;
  end

  // Where each loop stands. A step reads at the sum of its rows and the sum of its columns.
  offset_t window_row_q, kernel_row_q, band_step_q;
  offset_t group_column_q, window_column_q, run_column_q, step_column_q;
  count_t group_q, output_row_q, output_column_q, second_row_q, second_column_q;
  count_t output_weights_q, weight_row_q;
  logic first_q, shifts_q, dropped_q;

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    if (!rst_ni) fault_o <= 1'b0;
    else if (start_i) fault_o <= fault_o || malformed;
    case (state_q)
      IDLE:
      if (start_i) begin
        {group_q, tally_q, turn_q} <= '0;
        group_column_q <= command_i.first_column;
        weight_row_q <= count_t'(command_i.weights);
        if (command_i.wide) band_step_q <= '0;
        else band_step_q <= command_i.kernel_row_step + (in_bands ? command_i.kernel_row_step <<< 1 : '0);
      end
      TABLE: tally_q <= tally_q + 1'b1;
      GROUP: begin
        turn_q <= ends_turns ? '0 : turn_q + 1'b1;
        output_weights_q <= weight_row_q + count_t'(command_i.biased) + count_t'(command_i.scaled);
        {window_row_q, window_column_q} <= {command_i.first_row, group_column_q};
        {kernel_row_q, run_column_q, step_column_q, second_column_q, tally_q} <= '0;
        second_row_q <= command_i.second + (command_i.second_spread ? '0 : group_q);
        {output_row_q, output_column_q} <= {command_i.destination, group_q};
        {first_q, shifts_q, dropped_q} <= {2'b10, command_i.hold};
      end
      BIASES: if (command_i.biased) weight_row_q <= weight_row_q + 1'b1;
      SCALES: weight_row_q <= weight_row_q + 1'b1;
      default: begin
        first_q <= ends_output;
        shifts_q <= command_i.wide && ends_kernel_row && !ends_output;
        turn_q <= ends_turns ? '0 : turn_q + 1'b1;
        if (command_i.weighted || fills) begin
          weight_row_q <= ends_output && !ends_weights ? output_weights_q : weight_row_q + 1'b1;
        end
        step_column_q <= ends_run ? '0 : step_column_q + offset_t'(strides[BYTES]);
        if (ends_run) run_column_q <= ends_kernel_row ? '0 : run_column_q + command_i.kernel_column_step;
        if (ends_kernel_row) kernel_row_q <= ends_output ? '0 : kernel_row_q + band_step_q;
        if (ends_output) begin
          tally_q <= tally_q + 1'b1;
          if (ends_weights) output_weights_q <= weight_row_q + 1'b1;
          window_column_q <= ends_row ? group_column_q : window_column_q + command_i.column_step;
          second_column_q <= ends_row ? '0 : second_column_q + command_i.second_step;
          dropped_q <= ends_row && command_i.hold;
          if (ends_row) output_column_q <= group_q;
          else if (!dropped_q) output_column_q <= output_column_q + command_i.output_step;
        end
        if (ends_row) begin
          window_row_q <= window_row_q + command_i.row_step;
          second_row_q <= second_row_q + command_i.second_pitch;
          output_row_q <= output_row_q + command_i.output_pitch;
        end
        if (ends_group) begin
          group_q <= group_q + count_t'(strides[CHANNELS]);
          if (!(command_i.mode == MODE_DOT || command_i.spread)) begin
            group_column_q <= group_column_q + offset_t'(LANES);
          end
        end
      end
    endcase
  end

  // The steps

  // What this turn of a pair is for.
  logic idle, factor, second, augend, addend, times_factor;

  always_comb begin
    {idle, factor, second, augend, addend, times_factor} = '0;
    if (pairs) begin
      case (command_i.formula)
        FORMULA_ADD, FORMULA_SUBTRACT, FORMULA_SQUARED_DIFFERENCE: begin
          {augend, addend, idle} = {turn_q == 0, turn_q == 1, turn_q > 1};
          second = addend;
        end
        FORMULA_MULTIPLY: begin
          factor = keeps_factor ? dropped_q : turn_q == 0;
          {second, times_factor} = {factor, !factor};
        end
        FORMULA_PRELU: begin
          {factor, augend, addend} = {turn_q == 0, turn_q == 1, turn_q == 2};
          {second, times_factor}   = {factor, augend};
        end
        default: second = turn_q == 1;
      endcase
    end
  end

  logic in_runs, ninths, spreads, multiplies, alone;
  length_t group_lanes, run_length;

  assign in_runs = command_i.mode == MODE_DOT || fills;
  assign ninths = command_i.banded && !in_bands && last[KERNEL_ROWS];  // the ninth byte of three rows
  assign spreads = second ? command_i.second_spread : command_i.spread;
  assign multiplies = !(factor || fills);
  assign alone = augend || addend || times_factor;  // the step is a whole sum
  assign group_lanes = last[CHANNELS] ? length_t'(left[CHANNELS]) : strides[CHANNELS];
  assign run_length = ends_run ? length_t'(left[BYTES]) : strides[BYTES];

  always_ff @(posedge clk_i) begin
    ended_o <= stepping && ends_command;
    softmax_o <= rst_ni && state_q == GROUP && softmaxes && !fault_o;
    weight_row_o <= weight_row_q;
    step_o <= '0;
    window_o.rows <= '0;
    if (rst_ni && state_q == TABLE) begin
      {step_o.weights, step_o.entries} <= '1;
      step_o.destination <= count_t'(tally_q);
      weight_row_o <= count_t'(command_i.table_row) + (count_t'(tally_q) >> LANE_BITS);
    end
    if (rst_ni && state_q == BIASES && command_i.biased) {step_o.weights, step_o.biases} <= '1;
    if (rst_ni && state_q == SCALES) {step_o.weights, step_o.scales} <= '1;
    if (stepping && !idle) begin
      step_o.weights <= multiplies && command_i.weighted;
      step_o.ones <= multiplies && !command_i.weighted && !times_factor;
      {step_o.multiply, step_o.fill, step_o.factor, step_o.second} <= {multiplies, fills, factor, second};
      step_o.first <= multiplies && (first_q || alone);
      step_o.last <= multiplies && (ends_output && !dropped_q || alone);
      {step_o.augend, step_o.addend, step_o.shift} <= {augend, addend, shifts_q};
      step_o.destination <= fills ? count_t'({weight_row_q, tally_q[LANE_BITS-1:0]}) :
          output_row_q + output_column_q;
      step_o.written <= clip(offset_t'(command_i.output_row_bytes) - offset_t'(output_column_q), group_lanes);

      window_o.row <= second ? offset_t'(second_row_q) : window_row_q + (ninths ? '0 : kernel_row_q);
      if (second) window_o.column <= offset_t'(second_column_q);
      else if (picks) window_o.column <= -offset_t'(tally_q[2:0]);
      else window_o.column <= window_column_q + run_column_q + (ninths ? offset_t'(MACS_PER_LANE) : step_column_q);
      if (ninths || spreads) window_o.length <= 7'd1;
      else window_o.length <= in_runs ? run_length : picks ? length_t'(MACS_PER_LANE) : group_lanes;
      window_o.rows <= in_bands ? {left[KERNEL_ROWS] > 2, left[KERNEL_ROWS] > 1, 1'b1} : {ninths, ninths, 1'b1};
      {window_o.second, window_o.shared} <= {second, in_runs || picks || spreads};
      window_o.drop_positive <= command_i.formula == FORMULA_PRELU && augend;
      window_o.drop_negative <= command_i.formula == FORMULA_PRELU && addend;
    end
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && start_i) assert (state_q == IDLE) else $fatal(1, "a compute starts during another");
    if (stepping && ends_output) assert (ends_turns) else $fatal(1, "a pair's output ends out of turn");
  end
`endif
endmodule
