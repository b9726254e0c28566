// A vector-lane NPU for quantized networks. Three engines (load, compute, store) run one stream of
// commands side by side. docs/npu.md describes it.
module npu
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int LANES = 32,  // a power of two from 4 to 64
    parameter int SCRATCHPAD_BYTES = 245760,  // a multiple of 8 * max(LANES, 16), under 1 MiB
    parameter int WEIGHT_ROWS = 495,  // of 8 * LANES bytes
    parameter int PARTIALS = 64  // sums that each lane can keep between commands; a power of two
) (
    input  logic clk_i,
    input  logic rst_ni,  // synchronous
    output logic irq_o,

    input  logic [ 7:0] s_axil_awaddr,
    input  logic        s_axil_awvalid,
    output logic        s_axil_awready,
    input  logic [31:0] s_axil_wdata,
    input  logic [ 3:0] s_axil_wstrb,
    input  logic        s_axil_wvalid,
    output logic        s_axil_wready,
    output logic [ 1:0] s_axil_bresp,
    output logic        s_axil_bvalid,
    input  logic        s_axil_bready,
    input  logic [ 7:0] s_axil_araddr,
    input  logic        s_axil_arvalid,
    output logic        s_axil_arready,
    output logic [31:0] s_axil_rdata,
    output logic [ 1:0] s_axil_rresp,
    output logic        s_axil_rvalid,
    input  logic        s_axil_rready,

    output logic         m_axi_awid,
    output logic [ 31:0] m_axi_awaddr,
    output logic [  7:0] m_axi_awlen,
    output logic [  2:0] m_axi_awsize,
    output logic [  1:0] m_axi_awburst,
    output logic         m_axi_awvalid,
    input  logic         m_axi_awready,
    output logic [127:0] m_axi_wdata,
    output logic [ 15:0] m_axi_wstrb,
    output logic         m_axi_wlast,
    output logic         m_axi_wvalid,
    input  logic         m_axi_wready,
    input  logic         m_axi_bid,
    input  logic [  1:0] m_axi_bresp,
    input  logic         m_axi_bvalid,
    output logic         m_axi_bready,
    output logic         m_axi_arid,
    output logic [ 31:0] m_axi_araddr,
    output logic [  7:0] m_axi_arlen,
    output logic [  2:0] m_axi_arsize,
    output logic [  1:0] m_axi_arburst,
    output logic         m_axi_arvalid,
    input  logic         m_axi_arready,
    input  logic         m_axi_rid,
    input  logic [127:0] m_axi_rdata,
    input  logic [  1:0] m_axi_rresp,
    input  logic         m_axi_rlast,
    input  logic         m_axi_rvalid,
    output logic         m_axi_rready
);
  localparam int WORD_BYTES = LANES > BEAT_BYTES ? LANES : BEAT_BYTES;
  localparam int WEIGHT_BYTES = WEIGHT_ROWS * LANES * MACS_PER_LANE;
  localparam int LOAD = 0, COMPUTE = 1, STORE = 2;

  // One ID, so answers come in order; incrementing bursts of whole beats.
  logic unused_ids;
  assign unused_ids = m_axi_bid ^ m_axi_rid;
  assign {m_axi_awid, m_axi_awsize, m_axi_awburst} = {1'b0, 3'd4, 2'b01};
  assign {m_axi_arid, m_axi_arsize, m_axi_arburst} = {1'b0, 3'd4, 2'b01};

  // Control

  logic [31:0] stream_address, stream_bytes, reports_address, counter_value;
  logic [127:0] bases;
  logic [3:0] counter_word;
  logic [2:0] fault, awaits_command, awaits_load, awaits_store;
  logic run, timing, all_dealt, reader_idle, writer_idle, report_valid;
  logic bad_command, bad_load, bad_packing, bad_store, bad_compute, bad_read, bad_write;
  logic finished_load, finished_packed, finished_compute, finished_store, all_finished_q;
  progress_t dealt, finished_q;

  assign fault = bad_read || bad_write ? FAULT_BUS : !run ? FAULT_NONE : bad_command ? FAULT_COMMAND :
      bad_load || bad_packing || bad_store ? FAULT_TRANSFER : bad_compute ? FAULT_COMPUTE : FAULT_NONE;

  always_ff @(posedge clk_i) begin
    if (finished_load || finished_packed) finished_q.loads <= finished_q.loads + 1'b1;
    if (finished_compute) finished_q.computes <= finished_q.computes + 1'b1;
    if (finished_store) finished_q.stores <= finished_q.stores + 1'b1;
    all_finished_q <= 1'b0;
    if (all_dealt) all_finished_q <= finished_q == dealt && awaits_command == '1;
    if (!run) {finished_q, all_finished_q} <= '0;
  end

  npu_registers #(
      .LANES(LANES)
  ) u_registers (
      .*,
      .stream_address_o (stream_address),
      .stream_bytes_o   (stream_bytes),
      .reports_address_o(reports_address),
      .bases_o          (bases),
      .run_o            (run),
      .finished_i       (all_finished_q),
      .fault_i          (fault),
      .bus_idle_i       (reader_idle && writer_idle && !report_valid),
      .timing_o         (timing),
      .counter_word_o   (counter_word),
      .counter_value_i  (counter_value)
  );

  // Commands

  burst_t fetch_burst;
  logic fetch_valid, fetch_ready, beat_for_fetch;
  logic [BEAT_BITS-1:0] beat, command_beat;
  logic [2:0] push, full, start, done, report, report_granted;

  npu_fetch u_fetch (
      .clk_i,
      .rst_ni          (run),
      .stream_address_i(stream_address),
      .stream_bytes_i  (stream_bytes),
      .burst_valid_o   (fetch_valid),
      .burst_o         (fetch_burst),
      .burst_ready_i   (fetch_ready),
      .beat_valid_i    (beat_for_fetch),
      .beat_i          (beat),
      .push_o          (push),
      .beat_o          (command_beat),
      .full_i          (full),
      .dealt_o         (dealt),
      .done_o          (all_dealt),
      .fault_o         (bad_command)
  );

  for (genvar engine = LOAD; engine <= STORE; engine++) begin : g_engine
    localparam int WIDTH = engine == COMPUTE ? $bits(compute_t) : $bits(transfer_t);
    logic [WIDTH-1:0] command;

    npu_queue #(
        .BEATS(engine == COMPUTE ? COMPUTE_BEATS : TRANSFER_BEATS),
        .WIDTH(WIDTH)
    ) u_queue (
        .clk_i,
        .rst_ni          (run),
        .push_i          (push[engine]),
        .beat_i          (command_beat),
        .full_o          (full[engine]),
        .finished_i      (finished_q),
        .command_o       (command),
        .start_o         (start[engine]),
        .done_i          (done[engine]),
        .report_o        (report[engine]),
        .report_granted_i(report_granted[engine]),
        .awaits_command_o(awaits_command[engine]),
        .awaits_load_o   (awaits_load[engine]),
        .awaits_store_o  (awaits_store[engine])
    );
  end

  // Loads

  burst_t load_burst;
  count_t beat_address;
  logic [BEAT_BYTES-1:0] beat_strobes;
  logic [4:0] beats_read;
  logic [1:0] beat_place;
  logic load_valid, load_ready, loading_weights, beat_valid, beat_ready, beat_ends_load;
  logic beat_for_weights, beat_for_scratchpad, scratchpad_ready, decoder_ready, decoder_idle;

  // Loads finish in order, so one for the scratchpad waits until the decoder has finished the last.
  assign beat_for_fetch = beat_valid && beat_place == PLACE_FETCH;
  assign beat_for_weights = beat_valid && (beat_place == PLACE_WEIGHTS || beat_place == PLACE_PACKED);
  assign beat_for_scratchpad = beat_valid && beat_place == PLACE_SCRATCHPAD && decoder_idle;
  assign beat_ready = !run || beat_for_fetch || beat_for_weights && decoder_ready ||
      beat_for_scratchpad && scratchpad_ready;

  npu_bursts #(
      .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES),
      .WEIGHT_BYTES    (WEIGHT_BYTES)
  ) u_load (
      .clk_i,
      .rst_ni   (run),
      .bases_i  (bases),
      .command_i(g_engine[LOAD].command),
      .start_i  (start[LOAD]),
      .done_o   (done[LOAD]),
      .fault_o  (bad_load),
      .valid_o  (load_valid),
      .burst_o  (load_burst),
      .ready_i  (load_ready)
  );

  npu_reader u_reader (
      .*,
      .fetch_valid_i     (fetch_valid),
      .fetch_i           (fetch_burst),
      .fetch_ready_o     (fetch_ready),
      .load_valid_i      (load_valid),
      .load_i            (load_burst),
      .load_ready_o      (load_ready),
      .beat_valid_o      (beat_valid),
      .beat_place_o      (beat_place),
      .beat_address_o    (beat_address),
      .beat_strobes_o    (beat_strobes),
      .beat_o            (beat),
      .beat_ends_load_o  (beat_ends_load),
      .beat_ready_i      (beat_ready),
      .finished_load_o   (finished_load),
      .loading_weights_o (loading_weights),
      .beats_o           (beats_read),
      .fault_o           (bad_read),
      .idle_o            (reader_idle)
  );

  count_t decoded_address;
  logic [BEAT_BITS-1:0] decoded;
  logic decoded_valid, decoded_ready, beat_is_packed;

  assign beat_is_packed = beat_place == PLACE_PACKED;

  npu_decoder #(
      .WEIGHT_BYTES(WEIGHT_BYTES)
  ) u_decoder (
      .clk_i,
      .rst_ni    (run),
      .valid_i   (beat_for_weights),
      .packed_i  (beat_is_packed),
      .last_i    (beat_ends_load),
      .address_i (beat_address),
      .beat_i    (beat),
      .ready_o   (decoder_ready),
      .valid_o   (decoded_valid),
      .address_o (decoded_address),
      .beat_o    (decoded),
      .ready_i   (decoded_ready),
      .finished_o(finished_packed),
      .fault_o   (bad_packing),
      .idle_o    (decoder_idle)
  );

  // Stores

  burst_t store_burst, report_burst;
  count_t store_address;
  logic [BEAT_BITS-1:0] store_data;
  logic [32*COUNTERS-1:0] report_data;
  logic [4:0] beats_written;
  logic store_valid, store_ready, store_read, store_granted, report_sent;

  npu_bursts #(
      .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES),
      .WEIGHT_BYTES    (0)
  ) u_store (
      .clk_i,
      .rst_ni   (run),
      .bases_i  (bases),
      .command_i(g_engine[STORE].command),
      .start_i  (start[STORE]),
      .done_o   (done[STORE]),
      .fault_o  (bad_store),
      .valid_o  (store_valid),
      .burst_o  (store_burst),
      .ready_i  (store_ready)
  );

  npu_writer u_writer (
      .*,
      .report_valid_i  (report_valid),
      .report_burst_i  (report_burst),
      .report_i        (report_data),
      .report_sent_o   (report_sent),
      .store_valid_i   (store_valid),
      .store_i         (store_burst),
      .store_ready_o   (store_ready),
      .read_o          (store_read),
      .read_address_o  (store_address),
      .read_granted_i  (store_granted),
      .read_data_i     (store_data),
      .finished_store_o(finished_store),
      .beats_o         (beats_written),
      .fault_o         (bad_write),
      .idle_o          (writer_idle)
  );

  // The lanes and their memories

  logic [BAND_ROWS-1:0] band_read;
  logic [BAND_ROWS*COUNT_BITS-1:0] band_addresses;
  logic [BAND_ROWS*8*WORD_BYTES-1:0] band_data;
  logic [8*LANES-1:0] result;
  length_t band_length, result_length;
  count_t result_address;
  logic band_conflict, result_write, multiplying;

  assign done[COMPUTE] = finished_compute;

  npu_compute #(
      .LANES           (LANES),
      .WORD_BYTES      (WORD_BYTES),
      .SCRATCHPAD_BYTES(SCRATCHPAD_BYTES),
      .WEIGHT_ROWS     (WEIGHT_ROWS),
      .PARTIALS        (PARTIALS)
  ) u_compute (
      .clk_i,
      .rst_ni          (run),
      .command_i       (g_engine[COMPUTE].command),
      .start_i         (start[COMPUTE]),
      .done_o          (finished_compute),
      .multiplying_o   (multiplying),
      .fault_o         (bad_compute),
      .load_valid_i    (decoded_valid),
      .load_address_i  (decoded_address),
      .load_beat_i     (decoded),
      .load_ready_o    (decoded_ready),
      .read_o          (band_read),
      .read_addresses_o(band_addresses),
      .read_length_o   (band_length),
      .read_data_i     (band_data),
      .read_conflict_i (band_conflict),
      .result_write_o  (result_write),
      .result_length_o (result_length),
      .result_address_o(result_address),
      .result_o        (result)
  );

  npu_scratchpad #(
      .WORD_BYTES(WORD_BYTES),
      .BYTES     (SCRATCHPAD_BYTES)
  ) u_scratchpad (
      .clk_i,
      .band_read_i     (band_read),
      .band_addresses_i(band_addresses),
      .band_length_i   (band_length),
      .band_data_o     (band_data),
      .band_conflict_o (band_conflict),
      .store_read_i    (store_read),
      .store_address_i (store_address),
      .store_granted_o (store_granted),
      .store_data_o    (store_data),
      .result_write_i  (result_write),
      .result_length_i (result_length),
      .result_address_i(result_address),
      .result_i        ((8 * WORD_BYTES)'(result)),
      .load_write_i    (beat_for_scratchpad),
      .load_address_i  (beat_address),
      .load_strobes_i  (beat_strobes),
      .load_data_i     (beat),
      .load_ready_o    (scratchpad_ready)
  );

  // An idle cycle of the lanes has at most one cause. The rest fill and drain their pipeline.

  logic starved, unused_waits;
  logic multiplied_q, stall_weights_q, stall_input_q, stall_output_q, stall_command_q;

  assign starved = run && awaits_command[COMPUTE];
  assign unused_waits = ^{awaits_load, awaits_store};

  always_ff @(posedge clk_i) begin
    multiplied_q <= run && multiplying;
    stall_weights_q <= run && awaits_load[COMPUTE] && loading_weights;
    stall_input_q <= run && awaits_load[COMPUTE] && !loading_weights;
    stall_output_q <= run && awaits_store[COMPUTE] && !awaits_load[COMPUTE] || starved && all_dealt;
    stall_command_q <= !run || starved && !all_dealt;
  end

  npu_counters u_counters (
      .clk_i,
      .rst_ni,
      .timing_i           (timing),
      .multiplying_i      (multiplied_q),
      .stall_weights_i    (stall_weights_q),
      .stall_input_i      (stall_input_q),
      .stall_output_i     (stall_output_q),
      .stall_command_i    (stall_command_q),
      .beats_read_i       (beats_read),
      .beats_written_i    (beats_written),
      .word_i             (counter_word),
      .value_o            (counter_value),
      .run_i              (run),
      .reports_address_i  (reports_address),
      .request_i          (report),
      .granted_o          (report_granted),
      .report_valid_o     (report_valid),
      .report_burst_o     (report_burst),
      .report_o           (report_data),
      .report_sent_i      (report_sent)
  );

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (run) begin
      assert (!(finished_load && finished_packed)) else $fatal(1, "two loads finish at once");
      assert (3'(multiplied_q) + 3'(stall_weights_q) + 3'(stall_input_q) + 3'(stall_output_q) +
              3'(stall_command_q) <= 1)
      else $fatal(1, "a cycle has two causes");
    end
  end
`endif
endmodule
