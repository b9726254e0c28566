// Avalon-MM. Reads are pipelined if the bus has `readdatavalid`.
#pragma once

#include "registers.h"
#include "word_memory.h"

namespace byoc {

// The memory behind a design's master.
class AvalonMemory final : public WordMemory {
 public:
  AvalonMemory(Bench& bench, const Binding& b)
      : WordMemory(bench, b),
        read(b.port("read")),
        write(b.port("write")),
        burstcount(b.port("burstcount", 1)),
        waitrequest(b.port("waitrequest")),
        readdatavalid(b.port("readdatavalid")),
        writeresponsevalid(b.port("writeresponsevalid")),
        response(b.port("response")),
        request(read && write ? read.name + " or " + write.name : read.name + write.name, waitrequest.name + " to fall",
                {address, read, write, byte_enables, burstcount}, wdata),
        stands(read && !readdatavalid) {
    waitrequest.set(1);
  }

  bool stirs() override { return read.get() || write.get(); }

  void drive() override {
    const bool is_reading_burst = beats_left && !burst_writes;
    able = may_ask(is_reading_burst || (stirs() && (!stands || is_idle())));
    if (is_reading_burst && able) take_beat();
    answered = answer();
    granted = stands ? answered != nullptr : request.admit(bench, able && !is_reading_burst);
    waitrequest.set(!granted);
    readdatavalid.set(answered && !answered->write);
    writeresponsevalid.set(answered && answered->write && answered->id == kLastBeat);
    if (!answered) return bench.scramble(response);
    has_failed |= answered->refused;
    response.set(has_failed ? kDecodeError : 0);
    // A write burst has one response for all its beats.
    if (!answered->write || answered->id == kLastBeat) has_failed = false;
  }

  void sample() override {
    const bool writing = write.get(), asking = writing || read.get();
    if (writing && read.get()) broken(read.name + " and " + write.name + " are both high");
    const bool taken = request.taken(asking, writing, granted);
    if (stands ? asking && able && is_idle() : taken) {
      if (beats_left && !writing)
        broken(read.name + " is high with " + str(beats_left) + " beats of a write burst to go");
      if (!beats_left) begin_burst(writing);
      take_beat();
    }
    if (answered) retire();
  }

 private:
  static constexpr unsigned kDecodeError = 3, kLastBeat = 1;

  [[noreturn]] static void broken(const std::string& what) { throw Failure("broken Avalon rule: " + what); }
  const Port* awaited() const override { return beats_left && burst_writes ? &write : nullptr; }

  void begin_burst(bool writing) {
    next_address = byte_address();
    beats_left = burstcount.get();
    burst_writes = writing;
    if (!beats_left) broken(burstcount.name + " is 0");
    if (bench.strict && next_address % beat) {
      broken(address.name + " is " + hex(next_address) + ", which is not aligned to the bus's " + str(beat) + " bytes");
    }
  }

  void take_beat() {
    accept(next_address, burst_writes).id = --beats_left ? 0 : kLastBeat;
    next_address += beat;
  }

  Port read, write, burstcount, waitrequest, readdatavalid, writeresponsevalid, response;
  Request request;
  const bool stands;  // whether a request stands until its answer
  const Access* answered = nullptr;
  uint64_t next_address = 0, beats_left = 0;
  bool burst_writes = false, able = false, granted = false, has_failed = false;
};

// The host in front of a design's slave.
class AvalonHost final : public RegisterBus {
 public:
  AvalonHost(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"] - 1),
        chipselect(b.port("chipselect")),
        read(b.port("read")),
        write(b.port("write")),
        read_n(b.port("read_n")),
        write_n(b.port("write_n")),
        begins(b.port("begintransfer")),
        address(b.port("addr")),
        wdata(b.port("wdata")),
        byteenable(b.port("be")),
        rdata(b.port("rdata")),
        waitrequest(b.port("waitrequest")),
        readdatavalid(b.port("readdatavalid")),
        writeresponsevalid(b.port("writeresponsevalid")),
        response(b.port("response")),
        read_wait(b["read_wait"]),
        read_latency(b["read_latency"]) {
    b.port("burstcount").set(1);
    command(false, false);
  }

  void drive() override {
    const bool is_new = !asking && may_overlap() && may_issue();
    begins.set(is_new);
    if (is_new) {
      enable_all(byteenable);
      issue(address, wdata, byteenable);
      asking = true;
      waits_until = bench.now + (writing() ? 0 : read_wait);
    }
    chipselect.set(asking);
    command(asking && !writing(), asking && writing());
    if (asking) return;
    bench.scramble(address, wdata, byteenable);
    // A slave that has `chipselect` sees the commands for other slaves too.
    if (bench.provoking && chipselect) command(bench.now % 2, !(bench.now % 2));
  }

  void sample() override {
    for (const Port* valid : {&readdatavalid, &writeresponsevalid}) {
      if (!valid->get()) continue;
      if (issued - completed == asking || valid != &answer_valid()) {
        throw Failure("broken Avalon rule: " + valid->name + " is high with no access under way for it to answer; " +
                      "an answer comes in a later cycle than its request is taken");
      }
      finish();
    }
    if (asking && !waitrequest.get() && bench.now >= waits_until) {
      asking = false;
      if (!answer_valid()) due.push_back(bench.now + (writing() ? 0 : read_latency));
    }
    if (due.empty() || due.front() > bench.now) return;
    due.pop_front();
    writing() ? complete(rdata) : finish();
  }

 private:
  void command(bool reads, bool writes) {
    read.set(reads), read_n.set(!reads), write.set(writes), write_n.set(!writes);
  }
  const Port& answer_valid() const { return writing() ? writeresponsevalid : readdatavalid; }
  void finish() {
    if (response.get())
      throw Failure(name + " answered " + access() + " with " + response.name + " = " + str(response.get()));
    complete(rdata);
  }
  std::string awaited() const override {
    return issued - completed > asking ? answer_valid().name : waitrequest.name + " to fall";
  }

  Port chipselect, read, write, read_n, write_n, begins, address, wdata, byteenable;
  Port rdata, waitrequest, readdatavalid, writeresponsevalid, response;
  const uint64_t read_wait, read_latency;
  std::deque<uint64_t> due;  // of accesses whose answer has a fixed delay
  uint64_t waits_until = 0;
  bool asking = false;
};

}  // namespace byoc
