// The AXI4-Lite registers, and the life of a run: start, run or fault, drain the bus, interrupt.
module npu_registers
  import npu_isa_pkg::*;
#(
    parameter int LANES = 4
) (
    input logic clk_i,
    input logic rst_ni,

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

    output logic irq_o,

    output logic [ 31:0] stream_address_o,
    output logic [ 31:0] stream_bytes_o,
    output logic [ 31:0] reports_address_o,
    output logic [127:0] bases_o,

    output logic        run_o,             // low holds the engines in reset
    input  logic        finished_i,        // every command has run
    input  logic [ 2:0] fault_i,
    input  logic        bus_idle_i,

    output logic        timing_o,         // from a run's first write to the answer to its last
    output logic [ 3:0] counter_word_o,
    input  logic [31:0] counter_value_i
);
  localparam logic [1:0] OKAY = 2'b00, SLVERR = 2'b10;

  typedef enum logic [1:0] {
    IDLE,
    RUNNING,
    DRAINING,  // bursts that have begun must end before the host may reuse their memory
    FINISHED
  } state_e;

  state_e state_d, state_q;
  logic [7:0] write_address_q, read_address_q;
  logic [31:0] write_data_q;
  logic [ 3:0] write_strobes_q;
  logic has_address_q, has_data_q, has_read_q, write, stop;
  logic busy, start, acknowledge, acknowledged_q;
  logic [2:0] fault_q;

  function automatic logic [31:0] merged(logic [31:0] old);
    for (int i = 0; i < 4; i++) merged[8*i+:8] = write_strobes_q[i] ? write_data_q[8*i+:8] : old[8*i+:8];
  endfunction

  assign s_axil_awready = !has_address_q;
  assign s_axil_wready = !has_data_q;
  assign write = has_address_q && has_data_q && !s_axil_bvalid;
  assign stop = write && write_address_q == REGISTER_STOP;
  assign start = write && write_address_q == REGISTER_START && !busy;
  assign acknowledge = write && write_address_q == REGISTER_ACKNOWLEDGE && !busy;
  assign busy = state_q == RUNNING || state_q == DRAINING;

  always_comb begin
    state_d = state_q;
    case (state_q)
      RUNNING: if (finished_i || stop || fault_i != FAULT_NONE) state_d = DRAINING;
      DRAINING: if (bus_idle_i) state_d = FINISHED;
      default:
      if (start) state_d = RUNNING;
      else if (acknowledge) state_d = IDLE;
    endcase
  end

  always_ff @(posedge clk_i) begin
    state_q <= state_d;
    run_o <= state_d == RUNNING;
    irq_o <= state_d == FINISHED;

    if (s_axil_awvalid && s_axil_awready) begin
      has_address_q <= 1'b1;
      write_address_q <= s_axil_awaddr & ~8'd3;
      timing_o <= 1'b1;
    end
    if (s_axil_wvalid && s_axil_wready) begin
      has_data_q <= 1'b1;
      write_data_q <= s_axil_wdata;
      write_strobes_q <= s_axil_wstrb;
    end
    if (s_axil_bvalid && s_axil_bready) begin
      s_axil_bvalid <= 1'b0;
      acknowledged_q <= 1'b0;
      if (acknowledged_q) timing_o <= 1'b0;
    end

    if (write) begin
      {has_address_q, has_data_q} <= '0;
      s_axil_bvalid <= 1'b1;
      s_axil_bresp <= OKAY;
      if (busy && !stop) s_axil_bresp <= SLVERR;
      else if (write_address_q[7:4] == REGISTER_BASES[7:4]) begin
        for (int base = 0; base < 4; base++) begin
          if (write_address_q[3:2] == 2'(base)) bases_o[32*base+:32] <= merged(bases_o[32*base+:32]);
        end
      end else if (!stop) begin
        case (write_address_q)
          REGISTER_START: fault_q <= FAULT_NONE;
          REGISTER_ACKNOWLEDGE: acknowledged_q <= 1'b1;
          REGISTER_STREAM_ADDRESS: stream_address_o <= merged(stream_address_o);
          REGISTER_STREAM_BYTES: stream_bytes_o <= merged(stream_bytes_o);
          REGISTER_REPORTS: reports_address_o <= merged(reports_address_o);
          default: s_axil_bresp <= SLVERR;
        endcase
      end
    end

    if (busy && fault_q == FAULT_NONE) fault_q <= stop && run_o ? FAULT_STOPPED : fault_i;

    if (!rst_ni) begin
      state_q <= IDLE;
      {run_o, irq_o} <= '0;
      {has_address_q, has_data_q, s_axil_bvalid, s_axil_bresp} <= '0;
      {timing_o, acknowledged_q, fault_q} <= '0;
      {stream_address_o, stream_bytes_o, reports_address_o, bases_o} <= '0;
    end
  end

  assign s_axil_arready = !has_read_q && !s_axil_rvalid;
  assign counter_word_o = read_address_q[5:2];

  always_ff @(posedge clk_i) begin
    if (s_axil_arvalid && s_axil_arready) begin
      has_read_q <= 1'b1;
      read_address_q <= s_axil_araddr & ~8'd3;
    end
    if (s_axil_rvalid && s_axil_rready) s_axil_rvalid <= 1'b0;

    if (has_read_q) begin
      has_read_q <= 1'b0;
      s_axil_rvalid <= 1'b1;
      s_axil_rresp <= OKAY;
      if (read_address_q[7:6] == REGISTER_COUNTERS[7:6]) s_axil_rdata <= counter_value_i;
      else if (read_address_q[7:4] == REGISTER_BASES[7:4]) s_axil_rdata <= bases_o[32*read_address_q[3:2]+:32];
      else begin
        case (read_address_q)
          REGISTER_STATUS: s_axil_rdata <= 32'({fault_q, 2'b00, irq_o, busy});
          REGISTER_STREAM_ADDRESS: s_axil_rdata <= stream_address_o;
          REGISTER_STREAM_BYTES: s_axil_rdata <= stream_bytes_o;
          REGISTER_REPORTS: s_axil_rdata <= reports_address_o;
          REGISTER_LANES: s_axil_rdata <= 32'(LANES);
          default: {s_axil_rdata, s_axil_rresp} <= {32'd0, SLVERR};
        endcase
      end
    end

    if (!rst_ni) {has_read_q, s_axil_rvalid, s_axil_rresp, s_axil_rdata} <= '0;
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (rst_ni && irq_o) assert (bus_idle_i) else $fatal(1, "the bus is busy after the interrupt");
  end
`endif
endmodule
