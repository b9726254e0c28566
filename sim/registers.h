// Buses on which the host reads and writes the design: AXI4-Lite, APB and an SRAM-like port.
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
    start = bench.now + gap;
  }
  bool done() override { return completed == words; }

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
      : Bus(bench, binding), word_bytes(binding["word_bytes"]), gap(gap) {}

  virtual std::string awaited() const = 0;

  bool writing() const { return step.action == Step::kWrite; }
  bool busy() const { return issued > completed; }
  bool may_issue() { return issued < words && bench.now >= start && !stalls.now(bench); }

  void issue(Port& address, Port& data, Port& strobes) {
    address.set(step.address + issued * step.increment);
    if (writing()) {
      data.store(step.data + issued * word_bytes);
      if (strobes) strobes.store(all_ones.data());
    }
    ++issued;
  }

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
    return (writing() ? "a write to " : "a read of ") + hex(step.address + completed * step.increment);
  }

 private:
  const size_t word_bytes;
  const uint64_t gap;
  const std::vector<uint8_t> all_ones = std::vector<uint8_t>(word_bytes, 0xFF);
  Step step{};
  uint64_t words = 0, issued = 0, completed = 0, start = 0, answered = 0, polled = 0;
  Stalls stalls;
};

class AxiLite final : public RegisterBus {
 public:
  AxiLite(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"]),
        aw{b.port("awvalid"), b.port("awready")},
        w{b.port("wvalid"), b.port("wready")},
        ar{b.port("arvalid"), b.port("arready")},
        awaddr(b.port("awaddr")),
        araddr(b.port("araddr")),
        wdata(b.port("wdata")),
        wstrb(b.port("wstrb")),
        rdata(b.port("rdata")),
        bresp(b.port("bresp")),
        rresp(b.port("rresp")),
        written(b.port("bvalid"), b.port("bready", 1), {bresp}),
        read(b.port("rvalid"), b.port("rready", 1), {rdata, rresp}) {}

  void drive() override {
    if (!busy() && may_issue()) {
      issue(writing() ? awaddr : araddr, wdata, wstrb);
      aw.pending = w.pending = writing();
      ar.pending = !writing();
    }
    if (!busy() && quiet) return;
    for (Request* request : {&aw, &w, &ar}) {
      request->raised = request->pending && (request->raised || !request->stalls.now(bench));
      request->valid.set(request->raised);
    }
    const bool ready = !response_stalls.now(bench);
    written.ready.set(ready);
    read.ready.set(ready);
    quiet = !busy();
  }

  void sample() override {
    if (!busy()) return watch();
    for (Request* request : {&aw, &w, &ar}) {
      if (request->raised && request->ready.get()) request->raised = request->pending = false;
    }
    Offer& response = writing() ? written : read;
    if (response.valid.get() && (aw.pending || w.pending || ar.pending)) {
      throw Failure("broken handshake: " + response.valid.name + " rose before " + awaited() + " took " + access());
    }
    if (!response.taken()) return;
    if (const uint64_t code = (writing() ? bresp : rresp).get(); code >= 2) {
      throw Failure(name + " answered " + access() + " with " + (code == 2 ? "SLVERR" : "DECERR"));
    }
    complete(rdata);
  }

 private:
  struct Request {
    Port valid, ready;
    bool pending = false, raised = false;
    Stalls stalls;
  };

  void watch() const {
    for (const Offer* response : {&written, &read}) {
      if (response->valid.get()) {
        throw Failure("broken handshake: " + response->valid.name + " is high with no access under way");
      }
    }
  }

  std::string awaited() const override {
    for (const Request* request : {&aw, &w, &ar}) {
      if (request->pending) return request->ready.name;
    }
    return (writing() ? written : read).valid.name;
  }

  Request aw, w, ar;
  Port awaddr, araddr, wdata, wstrb, rdata, bresp, rresp;
  Offer written, read;
  Stalls response_stalls;
  bool quiet = true;  // the valid signals are already low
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
    enable.set(busy());
    if (!busy() && may_issue()) {
      strobes.set(0);
      issue(address, wdata, strobes);
      write.set(writing());
    }
    select.set(busy());
  }

  void sample() override {
    if (!enable.get() || !ready.get()) return;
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
    if (!active) return;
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
