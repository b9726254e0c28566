// Wishbone B4, classic and pipelined. A bus is pipelined if it has a stall signal.
#pragma once

#include "registers.h"
#include "word_memory.h"

namespace byoc {

// The memory behind a design's master.
class WishboneMemory final : public WordMemory {
 public:
  WishboneMemory(Bench& bench, const Binding& b)
      : WordMemory(bench, b),
        stb(b.port("stb")),
        cyc(b.port("cyc", 1)),
        we(b.port("we")),
        cti(b.port("cti")),
        bte(b.port("bte")),
        ack(b.port("ack")),
        err(b.port("err")),
        stall(b.port("stall")),
        request(stb.name, stall ? stall.name + " to fall" : ack.name, {address, we, byte_enables, cti, bte}, wdata) {}

  bool stirs() override { return is_asking(); }

  void drive() override {
    able = may_ask(is_asking() && (stall || is_idle()));
    if (stall) {
      able = request.admit(bench, able);
      stall.set(!able);
    } else if (in_burst && able && is_idle() && is_asking() && !(burst_writes && bus_errors)) {
      // The master has announced this beat, so it needs no wait. A write's strobes are not known yet.
      strobes.assign(strobes.size(), 0);
      ask(next_address, burst_writes, 0);
      is_ahead = true;
    }
    answered = answer();
    ack.set(answered && !(answered->refused && err));
    err.set(answered && answered->refused);
  }

  void sample() override {
    if (!cyc.get()) return end_cycle();
    stall ? sample_pipelined() : sample_classic();
  }

 private:
  enum CycleType { kClassic, kConstant, kIncrementing, kEndOfBurst = 7 };

  bool is_asking() const { return stb.get() && cyc.get(); }

  void end_cycle() {
    if (bench.strict && !is_idle() && !answered && !is_ahead) {
      throw Failure("broken Wishbone rule: " + cyc.name + " fell before " + ack.name + " answered the access to " +
                    hex(oldest().address) + ", which cancels it");
    }
    if (bench.strict && in_burst) {
      throw Failure("broken Wishbone rule: " + cyc.name + " fell though " + cti.name + " had announced " +
                    hex(next_address) + "; the last beat of a burst has cycle type 7");
    }
    forget_all();
    request.forget();
    in_burst = is_ahead = false;
  }

  void sample_pipelined() {
    if (answered) retire();
    if (request.taken(stb.get(), we.get(), able)) accept(byte_address(), we.get());
  }

  void sample_classic() {
    const bool asking = stb.get(), write = we.get();
    if (asking && in_burst && (byte_address() != next_address || write != burst_writes)) refuse_burst();
    const bool ends = request.taken(asking, write, answered);
    if (asking && is_idle() && able) accept(byte_address(), write);
    if (!ends) return;
    if (is_ahead && write) load_strobes(), land(*answered);
    retire();
    is_ahead = false;
    follow_burst(write);
  }

  void follow_burst(bool write) {
    const uint64_t type = cti.get(), at = byte_address();
    in_burst = (type == kConstant || type == kIncrementing) && !answered->refused;
    burst_writes = write;
    const uint64_t span = bte.get() ? beat << (bte.get() + 1) : 0;  // that it wraps in
    next_address = type == kConstant ? at : (at & -span) | ((at + beat) & (span - 1));
    if (bench.strict && type > kIncrementing && type != kEndOfBurst) {
      throw Failure("broken Wishbone rule: " + cti.name + " is " + str(type) + ", which is reserved");
    }
  }

  [[noreturn]] void refuse_burst() const {
    throw Failure("broken Wishbone rule: " + cti.name + " announced " + (burst_writes ? "a write to " : "a read of ") +
                  hex(next_address) + ", but the next beat is " + (we.get() ? "a write to " : "a read of ") +
                  hex(byte_address()) + "; the last beat of a burst has cycle type 7");
  }

  Port stb, cyc, we, cti, bte, ack, err, stall;
  Request request;
  Access* answered = nullptr;
  bool able = false;
  bool in_burst = false, burst_writes = false;
  bool is_ahead = false;  // the access under way was begun before the master asked for it
  uint64_t next_address = 0;
};

// The host in front of a design's slave.
class WishboneHost final : public RegisterBus {
 public:
  WishboneHost(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"] - 1),
        stb(b.port("stb")),
        cyc(b.port("cyc")),
        we(b.port("we")),
        address(b.port("addr")),
        wdata(b.port("wdata")),
        sel(b.port("be")),
        rdata(b.port("rdata")),
        ack(b.port("ack")),
        err(b.port("err")),
        rty(b.port("rty")),
        stall(b.port("stall")) {}

  void drive() override {
    if (!asking && (stall ? may_overlap() : !busy()) && may_issue()) {
      enable_all(sel);
      issue(address, wdata, sel);
      we.set(writing());
      asking = true;
    }
    stb.set(asking);
    cyc.set(busy());
    if (asking) return;
    bench.scramble(address, we, wdata, sel);
    // The slaves of a shared bus all see `cyc`, so it rises for the accesses of others too.
    if (bench.provoking && !busy()) cyc.set(bench.chance(0.5));
  }

  void sample() override {
    if (stall && !stall.get()) asking = false;
    const Port* const ending = err.get() ? &err : rty.get() ? &rty : ack.get() ? &ack : nullptr;
    if (!ending) return;
    if (issued - completed == (stall && asking)) {
      // A classic slave may tie its acknowledge high, and may hold it for a cycle after the strobe.
      if (!stall || !cyc.get()) return;
      throw Failure("broken Wishbone rule: " + ending->name + " is high with no access under way for it to answer");
    }
    if (!stall) asking = false;
    if (ending == &rty && !stall) return retry();
    if (ending != &ack) throw Failure(name + " answered " + access() + " with " + ending->name);
    complete(rdata);
  }

 private:
  std::string awaited() const override { return stall && asking ? stall.name + " to fall" : ack.name; }

  Port stb, cyc, we, address, wdata, sel, rdata, ack, err, rty, stall;
  bool asking = false;
};

}  // namespace byoc
