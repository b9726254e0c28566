// AHB-Lite. A transfer's address phase overlaps the data phase of the one before, and `hready` ends both.
#pragma once

#include "registers.h"
#include "word_memory.h"

namespace byoc {

enum AhbTransfer { kAhbIdle, kAhbBusy, kAhbFirst, kAhbNext };  // the values of htrans

// The memory behind a design's master.
class AhbMemory final : public WordMemory {
 public:
  AhbMemory(Bench& bench, const Binding& b)
      : WordMemory(bench, b),
        htrans(b.port("htrans")),
        hwrite(b.port("hwrite")),
        hsize(b.port("hsize", __builtin_ctz(beat))),
        hburst(b.port("hburst", kUndefinedLength)),
        hready(b.port("hready")),
        hresp(b.port("hresp")),
        request(htrans.name, hready.name, {address, htrans, hwrite, hsize, hburst}, Port()),
        write_data({wdata}) {
    writes_bytes = bool(hsize);
    hready.set(1);
  }

  bool stirs() override { return htrans.get() >= kAhbFirst; }

  void drive() override {
    if (may_ask(is_unasked) && is_unasked) {
      enable_bytes();
      // The later beats of a burst are announced by the first, so they need no wait.
      ask(last.address, last.write, last.is_next ? 0 : latency - 1);
      is_unasked = false;
    }
    answered = answer();
    // An error takes two cycles, so that the master can cancel its next transfer.
    const bool fails = answered && answered->refused && hresp;
    warns = fails && !warns;
    ready = in_data_phase ? answered && !warns : true;
    hready.set(ready);
    hresp.set(fails);
  }

  void sample() override {
    if (in_data_phase && last.write) hold_write_data();
    const bool taken = request.taken(htrans.get() >= kAhbFirst, false, ready);
    if (warns) request.forget(), may_end_early = true;
    if (!ready) return;
    if (answered && last.write) land(*answered);
    if (answered) retire();
    if (htrans.get() == kAhbIdle || htrans.get() == kAhbFirst) end_burst();
    in_data_phase = is_unasked = taken;
    has_waited = false;
    if (taken) take_address();
  }

 private:
  enum { kSingle, kUndefinedLength };  // of hburst; then 4, 8 and 16 beats, each wrapping and incrementing
  struct Transfer {
    uint64_t address, size, burst;
    bool write, is_next;
  };

  [[noreturn]] static void broken(const std::string& what) { throw Failure("broken AHB rule: " + what); }
  static uint64_t beats_of(uint64_t burst) { return burst > kUndefinedLength ? 2 << burst / 2 : 1; }

  void take_address() {
    const Transfer next{byte_address(), 1ull << hsize.get(), hburst.get(), bool(hwrite.get()),
                        htrans.get() == kAhbNext};
    const auto refuse = [&](const std::string& why) {
      broken("the transfer of " + str(next.size) + " bytes at " + address.name + " = " + hex(next.address) + " " + why);
    };
    if (next.size > beat) refuse("is wider than the bus");
    if (next.address % next.size) refuse("is not aligned to its size");
    if (next.is_next) {
      if (!in_burst) refuse("is SEQ, but no burst is under way");
      const uint64_t span = last.burst % 2 ? 0 : beats_of(last.burst) * last.size;  // that it wraps in
      const uint64_t expected = (last.address & -span) | ((last.address + last.size) & (span - 1));
      // With no hburst to tell, a burst may be one that wraps.
      if (hburst && next.address != expected) refuse("is SEQ, but the burst's next address is " + hex(expected));
      if (next.size != last.size || next.write != last.write || next.burst != last.burst) {
        refuse("differs in size, direction or type from the rest of its burst");
      }
      if (next.address >> 10 != last.address >> 10) refuse("crosses a 1 KiB boundary within a burst");
    }
    beats_left = next.is_next ? beats_left - (beats_left > 0) : beats_of(next.burst) - 1;
    in_burst = beats_left || next.burst == kUndefinedLength;
    last = next;
  }

  void end_burst() {
    if (beats_left && bench.strict && !may_end_early) {
      broken("the burst that reached " + hex(last.address) + " ends " + str(beats_left) + " beats before " +
             hburst.name + " said it would");
    }
    beats_left = 0;
    in_burst = may_end_early = false;
  }

  void enable_bytes() {
    strobes.assign(strobes.size(), 0);
    const size_t first = last.address & (beat - 1);
    for (size_t lane = first; lane < first + last.size; ++lane) strobes[lane / 8] |= 1 << lane % 8;
  }

  void hold_write_data() {
    if (has_waited && write_data.changed()) broken(wdata.name + " changed while " + hready.name + " was low");
    if (!ready && !has_waited) write_data.remember();
    has_waited = !ready;
  }

  Port htrans, hwrite, hsize, hburst, hready, hresp;
  Request request;
  Held write_data;
  Transfer last{};  // the one whose address was last taken
  Access* answered = nullptr;
  uint64_t beats_left = 0;  // of a burst of fixed length
  bool in_burst = false, in_data_phase = false, is_unasked = false, has_waited = false;
  bool may_end_early = false;  // as a burst may after an error
  bool ready = true, warns = false;
};

// The host in front of a design's slave. It makes single transfers, one in each cycle.
class AhbHost final : public RegisterBus {
 public:
  AhbHost(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"] - 1),
        hsel(b.port("hsel")),
        htrans(b.port("htrans")),
        hwrite(b.port("hwrite")),
        hsize(b.port("hsize")),
        address(b.port("addr")),
        wdata(b.port("wdata")),
        strobes(b.port("be")),
        rdata(b.port("rdata")),
        hready_in(b.port("hready_in", 1)),
        hready(b.port("hready", 1)),
        hresp(b.port("hresp")) {
    hready_in.set(1);
    b.port("hprot").set(0b0011);  // a privileged data access, as the standard advises
  }

  void drive() override {
    // Another slave's transfer may be in its data phase, and keep ours waiting.
    hready_in.set(hready.get() && !(is_others_data_phase && bench.chance(0.5)));
    if (!addressing && may_overlap() && may_issue()) {
      put_address(address, issued);
      count_issued(1);
      hwrite.set(writing());
      hsize.set(__builtin_ctz(word_bytes));
      addressing = true;
    }
    is_for_other = !addressing && bench.provoking && hsel && bench.chance(0.5);
    hsel.set(addressing || (bench.provoking && !is_for_other));
    htrans.set(addressing || is_for_other ? kAhbFirst : kAhbIdle);
    if (!addressing) bench.scramble(address, hwrite);
    in_data_phase && writing() ? put_data(wdata, strobes, completed) : bench.scramble(wdata);
  }

  void sample() override {
    if (in_data_phase && hresp.get()) throw Failure(name + " answered " + access() + " with " + hresp.name);
    if (bench.strict && !in_data_phase && has_begun && !hready.get()) {
      throw Failure("broken AHB rule: " + hready.name + " is low with no transfer under way for this slave");
    }
    if (!hready.get() || !hready_in.get()) return;
    if (in_data_phase) complete(rdata);
    in_data_phase = addressing;
    is_others_data_phase = is_for_other;
    has_begun = true;
    addressing = false;
  }

 private:
  std::string awaited() const override { return hready.name; }

  Port hsel, htrans, hwrite, hsize, address, wdata, strobes, rdata, hready_in, hready, hresp;
  bool addressing = false, in_data_phase = false, has_begun = false;
  bool is_for_other = false, is_others_data_phase = false;
};

}  // namespace byoc
