// The activation memory. Its ports move a word's worth of bytes from any byte address.
//
// Words are dealt round eight banks, so an access takes one bank or two neighbours. The lanes read up
// to three rows at once and never wait. Stores take the banks that are left, and loads the cycles in
// which the lanes do not write.
module npu_scratchpad
  import npu_isa_pkg::*;
  import npu_pkg::*;
#(
    parameter int WORD_BYTES = 16,
    parameter int BYTES = 4096,
    localparam int WORD_BITS = 8 * WORD_BYTES
) (
    input logic clk_i,

    // Data comes four cycles after a read. Bytes past the length are undefined.
    input  logic [           BAND_ROWS-1:0] band_read_i,
    input  logic [BAND_ROWS*COUNT_BITS-1:0] band_addresses_i,
    input  length_t                         band_length_i,
    output logic [ BAND_ROWS*WORD_BITS-1:0] band_data_o,
    output logic                            band_conflict_o,

    // Data comes three cycles after a grant.
    input  logic                 store_read_i,
    input  count_t               store_address_i,
    output logic                 store_granted_o,
    output logic [BEAT_BITS-1:0] store_data_o,

    // A write can be read from two cycles later.
    input logic                 result_write_i,
    input length_t              result_length_i,
    input count_t               result_address_i,
    input logic [WORD_BITS-1:0] result_i,

    input  logic                  load_write_i,
    input  count_t                load_address_i,
    input  logic [BEAT_BYTES-1:0] load_strobes_i,
    input  logic [ BEAT_BITS-1:0] load_data_i,
    output logic                  load_ready_o
);
  localparam int DEPTH = BYTES / BANKS / WORD_BYTES;
  localparam int BYTE_BITS = $clog2(WORD_BYTES);
  localparam int INDEX_BITS = $clog2(DEPTH);
  localparam int PORTS = BAND_ROWS + 1;
  localparam int STORE = BAND_ROWS;

  typedef logic [BANKS-1:0] banks_t;
  typedef logic [INDEX_BITS-1:0] index_t;

  function automatic logic [2:0] bank_of(count_t address);
    return 3'(address >> BYTE_BITS);
  endfunction

  // An access that starts in the last bank ends in the first, one index up.
  function automatic index_t index_in(int bank, count_t address);
    return index_t'(address >> (BYTE_BITS + 3)) + index_t'(bank == 0 && bank_of(address) != 0);
  endfunction

  function automatic banks_t banks_from(count_t address, logic straddles);
    return banks_t'({2{6'd0, straddles, 1'b1}} << bank_of(address) >> BANKS);
  endfunction

  function automatic banks_t banks_of(count_t address, length_t length);
    return banks_from(address, length_t'(address % count_t'(WORD_BYTES)) > length_t'(WORD_BYTES) - length);
  endfunction

  // Reads

  count_t addresses[PORTS];
  banks_t wanted[BAND_ROWS];
  banks_t band_banks_q, store_banks, read_banks;
  logic [BAND_ROWS-1:0] band_read_q;
  logic [PORTS-1:0] reads, bank_valid_q, pair_valid_q;
  logic [WORD_BITS-1:0] bank_data[BANKS];

  function automatic banks_t asked_by(int row);
    if (!band_read_i[row]) return '0;
    return banks_of(band_addresses_i[COUNT_BITS*row+:COUNT_BITS], band_length_i);
  endfunction

  for (genvar row = 0; row < BAND_ROWS; row++) begin : g_band
    count_t address_q;
    banks_t banks_q;

    assign addresses[row] = address_q;
    assign wanted[row] = banks_q;

    always_ff @(posedge clk_i) begin
      address_q <= band_addresses_i[COUNT_BITS*row+:COUNT_BITS];
      banks_q   <= asked_by(row);
    end
  end

  assign addresses[STORE] = store_address_i;
  assign store_banks = banks_of(store_address_i, length_t'(BEAT_BYTES));
  assign store_granted_o = store_read_i && (store_banks & band_banks_q) == '0;
  assign reads = {store_granted_o, band_read_q};
  assign read_banks = band_banks_q | (store_read_i ? store_banks : '0);

  always_ff @(posedge clk_i) begin
    band_conflict_o <= (wanted[0] & wanted[1] | wanted[0] & wanted[2] | wanted[1] & wanted[2]) != '0;
    band_banks_q <= asked_by(0) | asked_by(1) | asked_by(2);
    band_read_q <= band_read_i;
    bank_valid_q <= reads;
    pair_valid_q <= bank_valid_q;
  end

  // It moves by a multiple of four bytes first, and then by the rest, which takes less logic.
  function automatic logic [WORD_BITS-1:0] turned(logic [3*WORD_BITS-1:0] ring, logic [BYTE_BITS:0] bytes);
    logic [WORD_BITS+31:0] near;
    near = ring[32*bytes[BYTE_BITS:2]+:WORD_BITS+32];
    return near[8*bytes[1:0]+:WORD_BITS];
  endfunction

  // Of two neighbouring banks one is even and one odd, so each half of a pair has only four sources.
  for (genvar port = 0; port < PORTS; port++) begin : g_port
    logic [2:0] even_q, odd_q;
    logic [BYTE_BITS:0] start_q, turn_q;
    logic [3*WORD_BITS-1:0] ring_q;  // the even word comes again after the odd one
    logic [WORD_BITS-1:0] data_q;

    always_ff @(posedge clk_i) begin
      if (pair_valid_q[port]) data_q <= turned(ring_q, turn_q);
      if (bank_valid_q[port]) begin
        ring_q <= {bank_data[even_q], bank_data[odd_q], bank_data[even_q]};
        turn_q <= start_q;
      end
      if (reads[port]) begin
        even_q  <= (bank_of(addresses[port]) + 3'd1) & 3'b110;
        odd_q   <= bank_of(addresses[port]) | 3'b001;
        start_q <= addresses[port][BYTE_BITS:0];
      end
    end
  end

  logic unused_store_bytes;
  assign band_data_o = {g_port[2].data_q, g_port[1].data_q, g_port[0].data_q};
  assign store_data_o = g_port[STORE].data_q[BEAT_BITS-1:0];
  assign unused_store_bytes = ^g_port[STORE].data_q;

  // Writes. Both banks get the same rotated word, under different enables.

  banks_t write_banks_q;
  count_t write_address_q;
  logic [WORD_BITS-1:0] write_data_q;
  logic [WORD_BYTES-1:0] even_enables_q, odd_enables_q;

  assign load_ready_o = !result_write_i;

  always_ff @(posedge clk_i) begin
    write_banks_q <= '0;
    if (load_write_i || result_write_i) begin : rotate
      count_t address;
      logic [WORD_BITS-1:0] data;
      logic [2*WORD_BITS-9:0] ring;
      logic [WORD_BYTES-1:0] enables, first, second;
      if (load_ready_o) begin
        address = load_address_i;
        data = WORD_BITS'(load_data_i);
        enables = WORD_BYTES'(load_strobes_i);
      end else begin
        address = result_address_i;
        data = result_i;
        enables = ~({WORD_BYTES{1'b1}} << result_length_i);
      end
      ring = {data, data[WORD_BITS-1:8]};
      {second, first} = (2 * WORD_BYTES)'(enables) << address[BYTE_BITS-1:0];
      write_address_q <= address;
      write_banks_q <= banks_from(address, 1'b1);
      // This turns the data up by as many bytes as the address lies into its word.
      write_data_q <= ring[{1'b0, ~address[BYTE_BITS-1:0], 3'd0}+:WORD_BITS];
      {odd_enables_q, even_enables_q} <= address[BYTE_BITS] ? {first, second} : {second, first};
    end
  end

  for (genvar bank = 0; bank < BANKS; bank++) begin : g_bank
    count_t read_address;
    index_t read_index, write_index;
    logic [WORD_BYTES-1:0] write_enables;

    assign read_address = wanted[0][bank] ? addresses[0] :
        wanted[1][bank] ? addresses[1] : wanted[2][bank] ? addresses[2] : addresses[STORE];
    assign read_index = index_in(bank, read_address);
    assign write_index = index_in(bank, write_address_q);
    assign write_enables = bank % 2 == 0 ? even_enables_q : odd_enables_q;

    npu_ram #(
        .WIDTH  (WORD_BITS),
        .DEPTH  (DEPTH),
        .ENABLES(WORD_BYTES)
    ) u_ram (
        .clk_i,
        .write_i        (write_banks_q[bank]),
        .write_enables_i(write_enables),
        .write_index_i  (write_index),
        .write_data_i   (write_data_q),
        .read_i         (read_banks[bank]),
        .read_index_i   (read_index),
        .read_data_o    (bank_data[bank])
    );
  end

`ifndef SYNTHESIS
  always @(posedge clk_i) begin
    if (band_read_q == '0) assert (band_banks_q == '0) else $fatal(1, "a bank is read for no row");
    if (write_banks_q != '0) begin
      assert ((even_enables_q & odd_enables_q) == '0) else $fatal(1, "a byte goes to two banks");
    end
  end
`endif
endmodule
