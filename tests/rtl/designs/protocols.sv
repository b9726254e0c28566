// A master and a slave on each bus that moves words. Each breaks one rule when `fault` has its number.
//
// On `start`, each master reads 17 words at 0x100, and writes each plus one at 0x200. Of the last it
// writes only the high half. Where its bus has bursts, the first 16 go in bursts of four.
// Each slave is a memory that makes the host wait now and then.
module protocols (
    input logic clk, rst, start,
    input logic [7:0] fault,
    output logic done,
    output logic [8:0] finished,

    output logic mo_req, mo_we, mo_rready, output logic [31:0] mo_addr, mo_wdata, output logic [3:0] mo_be,
    input logic mo_gnt, mo_rvalid, mo_err, input logic [31:0] mo_rdata,

    output logic mc_cyc, mc_stb, mc_we, output logic [31:0] mc_adr, mc_datwr, output logic [3:0] mc_sel,
    output logic [2:0] mc_cti, output logic [1:0] mc_bte, input logic mc_ack, mc_err, input logic [31:0] mc_datrd,

    output logic mp_cyc, mp_stb, mp_we, output logic [31:0] mp_adr, mp_datwr, output logic [3:0] mp_sel,
    input logic mp_ack, mp_stall, input logic [31:0] mp_datrd,

    output logic [1:0] mh_htrans, output logic mh_hwrite, output logic [2:0] mh_hsize, mh_hburst,
    output logic [31:0] mh_haddr, mh_hwdata, input logic mh_hready, mh_hresp, input logic [31:0] mh_hrdata,

    output logic ma_read, ma_write, output logic [31:0] ma_address, ma_writedata,
    output logic [3:0] ma_byteenable, ma_burstcount,
    input logic ma_waitrequest, ma_readdatavalid, input logic [31:0] ma_readdata,

    // Avalon that is not pipelined.
    output logic mb_read, mb_write, output logic [31:0] mb_address, mb_writedata, output logic [3:0] mb_byteenable,
    input logic mb_waitrequest, input logic [31:0] mb_readdata,

    // Three Wishbone masters in vectors, with addresses in words. Master n writes 0x100 * n further on.
    output logic [2:0] mv_stb, mv_we, output logic [2:0][29:0] mv_adr, output logic [31:0] mv_dat_o[3],
    output logic [3:0] mv_sel[3], input logic mv_ack[3], input logic [2:0][31:0] mv_dat_i,

    input logic so_req, so_we, so_rready, input logic [31:0] so_addr, so_wdata, input logic [3:0] so_be,
    output logic so_gnt, so_rvalid, so_err, output logic [31:0] so_rdata,

    input logic sc_cyc, sc_stb, sc_we, input logic [31:0] sc_adr, sc_datwr, input logic [3:0] sc_sel,
    output logic sc_ack, sc_err, output logic [31:0] sc_datrd,

    input logic sp_cyc, sp_stb, sp_we, input logic [31:0] sp_adr, sp_datwr, input logic [3:0] sp_sel,
    output logic sp_ack, sp_stall, output logic [31:0] sp_datrd,

    input logic sh_hsel, sh_hwrite, sh_hready_in, input logic [1:0] sh_htrans, input logic [2:0] sh_hsize,
    input logic [31:0] sh_haddr, sh_hwdata, output logic sh_hready, sh_hresp, output logic [31:0] sh_hrdata,

    input logic sa_read, sa_write, input logic [5:0] sa_address, input logic [31:0] sa_writedata,
    output logic sa_waitrequest, sa_readdatavalid, output logic [31:0] sa_readdata,

    // Avalon with fixed timing.
    input logic sb_chipselect, sb_write_n, input logic [5:0] sb_address, input logic [31:0] sb_writedata,
    output logic [31:0] sb_readdata,

    // Two slaves in vectors, whose request stands until it is answered.
    input logic [1:0] sv_valid, input logic [1:0][7:0] sv_addr, input logic [1:0][3:0] sv_wstrb,
    input logic [1:0][31:0] sv_wdata, output logic [1:0] sv_ready, output logic [1:0][31:0] sv_rdata,

    input logic sx_awvalid, sx_wvalid, sx_wlast, sx_bready, sx_arvalid, sx_rready,
    input logic [12:0] sx_awaddr, sx_araddr, input logic [7:0] sx_awlen, sx_arlen,
    input logic [2:0] sx_awsize, sx_arsize, input logic [1:0] sx_awburst, sx_arburst,
    input logic [3:0] sx_awid, sx_arid, sx_wstrb, input logic [31:0] sx_wdata,
    output logic sx_awready, sx_wready, sx_bvalid, sx_arready, sx_rvalid, sx_rlast,
    output logic [3:0] sx_bid, sx_rid, output logic [1:0] sx_bresp, sx_rresp, output logic [31:0] sx_rdata
);
  logic [7:0] noise;
  always_ff @(posedge clk) noise <= rst ? 8'h1 : {noise[6:0], ^(noise & 8'hb8)};
  wire pause = noise[0] && noise[3];
  // cocotb's OBI memory sees rready a cycle late, and its Wishbone slave takes one request at a time.
  wire gentle = fault == 255;
  assign done = &finished;

  // No fault either: each burst begins at its third word, and wraps.
  wire wraps = fault == 254;
  function automatic logic [31:0] rotated(logic [31:0] address);
    return wraps && !address[6] ? address ^ 32'h8 : address;
  endfunction

  job o (), c (), p (), h (), a (), b (), v[3] ();
  copier copy_o (.j(o), .done(finished[0]), .*), copy_c (.j(c), .done(finished[1]), .*),
      copy_p (.j(p), .done(finished[2]), .*), copy_h (.j(h), .done(finished[3]), .*),
      copy_a (.j(a), .done(finished[4]), .*), copy_b (.j(b), .done(finished[5]), .*);

  logic saw_gnt;
  always_ff @(posedge clk) saw_gnt <= !rst && (mo_gnt || saw_gnt && mo_req);
  assign mo_req = o.ask && !(fault == 1 && pause) && (fault != 2 || saw_gnt);
  assign {mo_we, mo_addr, mo_be, mo_rready} = {o.write, o.address, o.enables, !pause || gentle};
  assign mo_wdata = fault == 3 ? 32'(noise) : o.wdata;
  assign {o.taken, o.answered, o.rdata} = {3'(mo_req && mo_gnt), mo_rvalid && mo_rready, mo_rdata};

  assign {mc_cyc, mc_stb, mc_we, mc_datwr, mc_sel} = {c.ask, c.ask && !(fault == 4 && pause), c.write, c.wdata, c.enables};
  assign mc_adr = fault == 13 && c.index == 2 ? 32'h100 : rotated(c.address);
  assign mc_bte = 2'(wraps);
  assign mc_cti = fault == 5 ? 2 : c.index == 16 ? 0 : c.index[1:0] == 3 ? 7 : 2;
  assign {c.taken, c.answered, c.rdata} = {3'(c.answered), mc_stb && (mc_ack || mc_err), mc_err ? 32'hbad : mc_datrd};

  assign {mp_cyc, mp_stb, mp_we, mp_adr} = {p.ask || p.owed && fault != 6, p.ask && !(gentle && p.owed), p.write, p.address};
  assign {mp_datwr, mp_sel} = {p.wdata, p.enables};
  assign {p.taken, p.answered, p.rdata} = {3'(mp_stb && !mp_stall), mp_ack, mp_datrd};

  logic in_data_phase;
  logic [31:0] held_wdata;
  wire is_half = h.enables != 4'hf;
  assign mh_htrans = !h.ask ? 0 : h.index[1:0] == 0 && !(fault == 7 && h.index == 4) ? 2 : 3;
  assign {mh_hwrite, mh_hsize} = {h.write, is_half && fault != 8 ? 3'd1 : 3'd2};
  assign mh_hburst = h.index == 16 ? 0 : fault == 9 ? 5 : wraps ? 2 : 3;
  assign {mh_haddr, mh_hwdata} = {rotated(h.address) + (is_half ? 32'd2 : 32'd0), fault == 10 ? 32'(noise) : held_wdata};
  assign {h.taken, h.answered} = {3'(h.ask && mh_hready), in_data_phase && mh_hready};
  assign h.rdata = mh_hresp ? 32'hbad : mh_hrdata;
  always_ff @(posedge clk) begin
    if (mh_hready) {in_data_phase, held_wdata} <= {h.ask, h.wdata};
    if (rst) {in_data_phase, held_wdata} <= 0;
  end

  assign {ma_read, ma_write} = {a.ask && (!a.write || fault == 11), a.ask && a.write};
  assign {ma_address, ma_writedata, ma_byteenable} = {a.address, a.wdata, a.enables};
  assign ma_burstcount = fault == 12 ? 0 : a.index == 16 ? 1 : 4;
  assign a.taken = !a.ask || ma_waitrequest ? 0 : a.write ? 1 : 3'(ma_burstcount);
  assign {a.answered, a.rdata} = {ma_readdatavalid || ma_write && !ma_waitrequest, ma_readdata};

  assign {mb_read, mb_write, mb_address} = {b.ask && !b.write, b.ask && b.write, b.address};
  assign {mb_writedata, mb_byteenable} = {b.wdata, b.enables};
  assign {b.taken, b.answered, b.rdata} = {3'(b.answered), b.ask && !mb_waitrequest, mb_readdata};

  for (genvar n = 0; n < 3; n++) begin : gen_masters
    copier copy (.j(v[n]), .done(finished[6+n]), .*);
    assign {mv_stb[n], mv_we[n], mv_dat_o[n], mv_sel[n]} = {v[n].ask, v[n].write, v[n].wdata, v[n].enables};
    assign mv_adr[n] = v[n].address[31:2] + (v[n].write ? 30'h40 * n : 0);
    assign {v[n].taken, v[n].answered, v[n].rdata} = {3'(mv_ack[n]), mv_ack[n], mv_dat_i[n]};
  end

  function automatic logic [31:0] merged(logic [31:0] old, fresh, logic [3:0] enables);
    for (int n = 0; n < 4; n++) merged[8*n+:8] = enables[n] ? fresh[8*n+:8] : old[8*n+:8];
  endfunction

  logic [31:0] words_o[64], words_c[64], words_p[64], words_h[64], words_a[64], words_b[64], words_x[2048];

  logic so_answers;
  assign so_gnt = so_req && !pause && (!so_answers || so_rready || fault == 21 && !so_we) && fault != 22;
  assign so_rvalid = fault == 20 ? so_gnt : so_answers;
  always_ff @(posedge clk) begin
    if (so_rready) so_answers <= 0;
    if (so_gnt) {so_answers, so_err, so_rdata} <= {1'b1, so_addr[8], words_o[so_addr[7:2]]};
    if (so_gnt && so_we) words_o[so_addr[7:2]] <= merged(words_o[so_addr[7:2]], so_wdata, so_be);
    if (rst) {so_answers, so_err, so_rdata} <= 0;
  end

  wire sc_takes = sc_cyc && (sc_stb || fault == 23) && !sc_ack && !sc_err && !pause;
  assign sp_stall = pause;
  wire sp_takes = sp_cyc && sp_stb && (!sp_stall || fault == 24);
  always_ff @(posedge clk) begin
    {sc_ack, sc_err, sc_datrd} <= {sc_takes && !sc_adr[8], sc_takes && sc_adr[8], words_c[sc_adr[7:2]]};
    if (sc_takes && sc_we) words_c[sc_adr[7:2]] <= merged(words_c[sc_adr[7:2]], sc_datwr, sc_sel);
    {sp_ack, sp_datrd} <= {sp_takes, words_p[sp_adr[7:2]]};
    if (sp_takes && sp_we) words_p[sp_adr[7:2]] <= merged(words_p[sp_adr[7:2]], sp_datwr, sp_sel);
    if (rst) {sc_ack, sc_err, sp_ack} <= 0;
  end

  logic sh_active, sh_writes, sh_warned;
  logic [8:0] sh_at;
  assign sh_hresp = sh_active && sh_at[8];
  assign sh_hready = sh_hresp ? sh_warned : !(pause && (sh_active || fault == 25));
  assign sh_hrdata = sh_active ? words_h[sh_at[7:2]] : 0;
  always_ff @(posedge clk) begin
    sh_warned <= sh_hresp && !sh_warned;
    if (sh_active && sh_writes && sh_hready) words_h[sh_at[7:2]] <= sh_hwdata;
    if (sh_hready) sh_active <= 0;
    if (sh_hready && (sh_hready_in || fault == 26) && (sh_hsel || fault == 27) && sh_htrans[1]) begin
      {sh_active, sh_writes, sh_at} <= {1'b1, sh_hwrite, sh_haddr[8:0]};
      assert (rst || fault != 0 || sh_hsize == 2);
    end
    if (rst) {sh_active, sh_warned} <= 0;
  end

  logic sa_answers;
  assign sa_waitrequest = pause;
  assign sa_readdatavalid = fault == 28 ? sa_read && !pause : sa_answers;
  always_ff @(posedge clk) begin
    {sa_answers, sa_readdata} <= {sa_read && !pause && !rst, words_a[sa_address]};
    if (sa_write && !pause) words_a[sa_address] <= sa_writedata;
    sb_readdata <= words_b[sb_address];
    if ((sb_chipselect || fault == 29) && !sb_write_n) words_b[sb_address] <= sb_writedata;
  end

  for (genvar n = 0; n < 2; n++) begin : gen_slaves
    logic [31:0] words[64];
    always_ff @(posedge clk) begin
      {sv_ready[n], sv_rdata[n]} <= {sv_valid[n] && !sv_ready[n] && !pause && !rst, words[sv_addr[n][7:2]]};
      if (sv_valid[n]) words[sv_addr[n][7:2]] <= merged(words[sv_addr[n][7:2]], sv_wdata[n], sv_wstrb[n]);
    end
  end

  logic writing, write_steps, read_steps;
  logic [10:0] write_at, read_at;
  logic [7:0] writes_left, reads_left;
  assign {sx_awready, sx_wready, sx_arready} = {!writing && !sx_bvalid, writing && !pause, !sx_rvalid};
  assign {sx_rdata, sx_rlast, sx_bresp, sx_rresp} = {words_x[read_at], reads_left == 0 || fault == 30, 4'b0};
  always_ff @(posedge clk) begin
    if (sx_bready) sx_bvalid <= 0;
    if (sx_awvalid && sx_awready) begin
      {writing, write_at, writes_left, write_steps} <= {1'b1, sx_awaddr[12:2], sx_awlen, sx_awburst[0]};
      sx_bid <= fault == 31 ? 0 : sx_awid;
      assert (rst || sx_awsize == 2 && (sx_awburst[0] ? sx_awaddr[11:2] + sx_awlen < 1024 : sx_awlen < 16));
    end
    if (sx_wvalid && sx_wready) begin
      words_x[write_at] <= merged(words_x[write_at], sx_wdata, sx_wstrb);
      {write_at, writes_left} <= {write_at + 11'(write_steps), writes_left - 8'd1};
      if (sx_wlast || fault == 32) {writing, sx_bvalid} <= 2'b01;
      assert (rst || sx_wlast == (writes_left == 0));
    end
    if (sx_arvalid && sx_arready) begin
      {sx_rvalid, read_at, reads_left, read_steps, sx_rid} <= {1'b1, sx_araddr[12:2], sx_arlen, sx_arburst[0], sx_arid};
      assert (rst || sx_arsize == 2 && (sx_arburst[0] ? sx_araddr[11:2] + sx_arlen < 1024 : sx_arlen < 16));
    end
    if (sx_rvalid && sx_rready) {sx_rvalid, read_at, reads_left} <= {reads_left != 0, read_at + 11'(read_steps), reads_left - 8'd1};
    if (rst) {writing, sx_bvalid, sx_rvalid} <= 0;
  end
endmodule

// What a master asks of its bus.
interface job;
  logic ask, write, owed, answered;
  logic [2:0] taken;  // how many words the bus has taken requests for
  logic [4:0] index;
  logic [3:0] enables;
  logic [31:0] address, wdata, rdata;
endinterface

module copier (input logic clk, rst, start, output logic done, job j);
  logic running;
  logic [4:0] answers;
  logic [31:0] words[17];
  assign {j.ask, j.owed} = {running && j.index < 17, answers < j.index};
  assign j.address = (j.write ? 32'h200 : 32'h100) + 4 * j.index;
  assign {j.wdata, j.enables} = {j.write ? words[j.index] + 32'd1 : 32'd0, j.write && j.index == 16 ? 4'hc : 4'hf};
  always_ff @(posedge clk) begin
    j.index <= j.index + 5'(j.taken);
    if (running && j.answered) begin
      answers <= answers + 1;
      if (!j.write) words[answers] <= j.rdata;
    end
    if (answers == 17) {running, done, j.write, j.index, answers} <= {!j.write, j.write, !j.write, 10'b0};
    if (start) {running, done} <= 2'b10;
    if (rst) {running, done, j.write, j.index, answers} <= 0;
  end
endmodule
