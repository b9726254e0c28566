// What all buses share on which the host reads and writes the design, and the simplest two: APB and an SRAM port.
#pragma once

#include <deque>

#include "bus.h"

namespace byoc {

// Turns a step into accesses of one word each. A subclass carries them over its wires.
class RegisterBus : public Bus {
 public:
  void begin(const Step& next) override {
    step = next;
    issued = completed = 0;
    words = step.action == Step::kWait ? 1 : step.size / word_bytes;
    start = std::max(bench.now, bench.awake) + gap;
  }
  // A burst goes at full speed, so the time that the bandwidth asks for may pass after it.
  bool done() override { return completed == words && bench.now >= paced; }

  std::string state() const override {
    if (completed == words) return "";
    if (step.action == Step::kWait && completed && bench.now - answered < 1000) {
      return name + " waits for bits " + hex(step.mask) + " of register " + hex(step.address) + " to be " +
             hex(step.value) + ", and it reads " + hex(polled);
    }
    return name + " waits for " + awaited() + " in " + access();
  }

 protected:
  RegisterBus(Bench& bench, const Binding& binding, uint64_t gap)
      : Bus(bench, binding), word_bytes(binding["word_bytes"]), gap(gap) {
    if (const double rate = binding.setting("bytes_per_cycle", 0)) cycles_per_word = word_bytes / rate;
  }

  virtual std::string awaited() const = 0;

  bool writing() const { return step.action == Step::kWrite; }
  bool busy() const { return issued > completed; }
  bool may_issue() { return issued < words && bench.now >= start && bench.now >= paced && !stalls.now(bench); }
  // Whether an access may begin before the last has been answered. A host that rests makes one at a time.
  bool may_overlap() const { return !busy() || !gap; }

  // Words are numbered from the start of the step.
  uint64_t increment() const { return step.increment; }
  uint64_t unissued() const { return words - issued; }
  uint64_t address_of(uint64_t word) const { return step.address + word * step.increment; }
  void put_address(Port& address, uint64_t word) const { address.set(address_of(word)); }
  void put_data(Port& data, Port& strobes, uint64_t word) const {
    data.store(step.data + word * word_bytes);
    enable_all(strobes);
  }
  void enable_all(Port& strobes) const {
    if (strobes) strobes.store(all_ones.data());
  }
  void issue(Port& address, Port& data, Port& strobes) {
    put_address(address, issued);
    if (writing()) put_data(data, strobes, issued);
    count_issued(1);
  }
  void count_issued(uint64_t count) {
    issued += count;
    if (cycles_per_word) paced = std::max(paced, bench.now - 0.999) + count * cycles_per_word;
  }
  // The slave has asked for the access to be made again.
  void retry() { --issued, start = bench.now + 2; }

  void complete(const Port& data) {
    (writing() ? bytes_read : bytes_written) += word_bytes;
    if (step.action == Step::kRead) data.load(step.data + completed * word_bytes);
    if (step.action == Step::kWait) {
      polled = data.get();
      if ((polled & step.mask) != step.value) ++words;
    } else {
      bench.progress();
    }
    ++completed;
    answered = bench.now;
    start = bench.now + 1 + gap;
  }

  std::string access() const {
    return (writing() ? "a write to " : "a read of ") + hex(address_of(completed));
  }

  const size_t word_bytes;
  const uint64_t gap;
  uint64_t issued = 0, completed = 0;

 private:
  const std::vector<uint8_t> all_ones = std::vector<uint8_t>(word_bytes, 0xFF);
  Step step{};
  uint64_t words = 0, start = 0, answered = 0, polled = 0;
  double cycles_per_word = 0, paced = 0;  // `paced` is when the bandwidth allows the next access
  Stalls stalls;
};

class Apb final : public RegisterBus {
 public:
  Apb(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"]),
        select(b.port("psel")),
        enable(b.port("penable")),
        write(b.port("pwrite")),
        address(b.port("paddr")),
        wdata(b.port("pwdata")),
        strobes(b.port("pstrb")),
        rdata(b.port("prdata")),
        ready(b.port("pready", 1)),
        error(b.port("pslverr")) {}

  void drive() override {
    const bool was_enabled = enable.get();
    enable.set(busy());
    if (!busy() && may_issue()) {
      strobes.set(0);
      issue(address, wdata, strobes);
      write.set(writing());
    }
    select.set(busy());
    if (busy()) return;
    bench.scramble(address, write, wdata, strobes);
    // All slaves share `enable`, so it rises for the accesses of others too.
    if (bench.provoking && !was_enabled) enable.set(bench.chance(0.5));
  }

  void sample() override {
    if (!busy() || !enable.get() || !ready.get()) return;
    if (error.get()) throw Failure(name + " answered " + access() + " with " + error.name);
    complete(rdata);
  }

 private:
  std::string awaited() const override { return ready.name; }

  Port select, enable, write, address, wdata, strobes, rdata, ready, error;
};

// A memory inside the design, whose SRAM port the host drives: a word a cycle, reads pipelined.
class SramPort final : public RegisterBus {
 public:
  SramPort(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, 0),
        enable(b.port("en")),
        read(b.port("re")),
        write(b.port("we")),
        address(b.port("addr")),
        write_address(b.port("waddr")),
        wdata(b.port("wdata")),
        strobes(b.port("be")),
        rdata(b.port("rdata")),
        latency(b["latency"]),
        off(b["active_low"] ? ~0ull : 0) {
    control(false);
  }

  void drive() override {
    const bool active = may_issue();
    control(active);
    if (!active) return due.empty() ? bench.scramble(address, write_address, wdata, strobes) : void();
    issue(writing() && write_address ? write_address : address, wdata, strobes);
    due.push_back(bench.now + (writing() ? 0 : latency));
  }

  void sample() override {
    if (due.empty() || due.front() > bench.now) return;
    due.pop_front();
    complete(rdata);
  }

 private:
  void control(bool active) {
    enable.set(active ? ~off : off);
    read.set(active && !writing() ? ~off : off);
    write.set(active && writing() ? ~off : off);
  }
  std::string awaited() const override { return rdata.name; }

  Port enable, read, write, address, write_address, wdata, strobes, rdata;
  const uint64_t latency, off;
  std::deque<uint64_t> due;
};

}  // namespace byoc
