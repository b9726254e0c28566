// DRAM behind a design's AXI4 master: one bandwidth for reads and writes together, and a latency
// for each. A read takes its data when its address is accepted and a write lands with its
// response, so a design that reads back without waiting for the response sees the old data.
#pragma once

#include <deque>

#include "memory.h"

namespace byoc {

class AxiMemory final : public MemoryBus {
 public:
  AxiMemory(Bench& bench, const Binding& b)
      : MemoryBus(bench, b),
        beat(b["word_bytes"]),
        strobe_bytes((beat + 7) / 8),
        ar(b, "ar", beat),
        aw(b, "aw", beat),
        wdata(b.port("wdata")),
        wstrb(b.port("wstrb")),
        wlast(b.port("wlast")),
        w(b.port("wvalid"), b.port("wready"), {wdata, wstrb, wlast}),
        rvalid(b.port("rvalid")),
        rready(b.port("rready", 1)),
        rdata(b.port("rdata")),
        rlast(b.port("rlast")),
        rid(b.port("rid")),
        rresp(b.port("rresp")),
        bvalid(b.port("bvalid")),
        bready(b.port("bready", 1)),
        bid(b.port("bid")),
        bresp(b.port("bresp")),
        read_latency(b["read_latency"]),
        write_latency(b["write_latency"]),
        outstanding(b["outstanding"]),
        bus_errors(b["bus_errors"]),
        bandwidth{b["bytes_per_cycle"], std::max(b["burst_bytes"], 2.0 * beat)} {}

  void begin(const Step& step) override {
    MemoryBus::begin(step);
    const size_t unanswered = filling.size() + writes.size() - responding;
    if (step.action == Step::kFinish && unanswered) {
      throw Failure("the design finished with " + str(unanswered) + " writes to " + name +
                    " still on their way; it must wait for " + bvalid.name + " before it says that it is done");
    }
  }

  void drive() override {
    bandwidth.tick();
    ar.offer.ready.set(reads.size() < outstanding && !ar.stalls.now(bench));
    aw.offer.ready.set(filling.size() + writes.size() < outstanding && !aw.stalls.now(bench));
    const bool may_write = !filling.empty() && !w_stalls.now(bench);
    // When there is credit for only one beat, reads and writes take turns.
    const bool yield = may_write && write_turn && w.valid.get();
    if (!returning) drive_read(bandwidth.credit >= (yield ? 2 * beat : beat));
    w.ready.set(may_write && bandwidth.credit >= beat);
    if (!responding) drive_response();
  }

  void sample() override {
    if (returning && rready.get()) {
      returning = false;
      bytes_read += beat;
      bench.moved = bench.now;
      if (++reads.front().done == reads.front().beats) retire(reads);
    }
    if (responding && bready.get()) {
      responding = false;
      retire(writes);
    }
    if (w.taken()) take_beat();
    if (ar.offer.taken()) accept_read();
    if (aw.offer.taken()) filling.push_back(accept(aw, beat + strobe_bytes));
  }

  std::string state() const override {
    if (returning) return name + " waits for " + rready.name;
    if (responding) return name + " waits for " + bready.name;
    if (!filling.empty()) return name + " waits for " + w.valid.name + " in a burst to " + hex(filling.front().address);
    if (w.valid.get()) return name + " waits for " + aw.offer.valid.name + ", which must not wait for " + w.ready.name;
    return name + " has had " + str(bytes_read) + " bytes read and " + str(bytes_written) + " written";
  }

 private:
  enum Kind { kFixed, kIncrement, kWrap };
  static constexpr unsigned kDecodeError = 3;

  struct AddressChannel {
    AddressChannel(const Binding& b, const std::string& prefix, size_t beat)
        : address(b.port(prefix + "addr")),
          length(b.port(prefix + "len")),
          size(b.port(prefix + "size", __builtin_ctz(beat))),
          kind(b.port(prefix + "burst", kIncrement)),
          id(b.port(prefix + "id")),
          offer(b.port(prefix + "valid"), b.port(prefix + "ready"), {address, length, size, kind, id}) {}
    Port address, length, size, kind, id;
    Offer offer;
    Stalls stalls;
  };

  struct Burst {
    uint64_t address, beats, size, kind, id;
    std::vector<uint8_t> data;  // for a write, each beat is followed by its strobes
    uint64_t due = 0, done = 0;
    bool refused = false;

    // The bytes that a beat carries are from first() up to the next multiple of `size`.
    uint64_t first(uint64_t index) const {
      if (kind == kFixed || index == 0) return address;
      const uint64_t next = (address & -size) + index * size, span = beats * size;
      return kind == kWrap ? (address & -span) | (next & (span - 1)) : next;
    }
    uint64_t end(uint64_t index) const { return (first(index) & -size) + size; }
  };

  Burst accept(const AddressChannel& channel, size_t bytes_per_beat) {
    Burst burst{channel.address.get(), channel.length.get() + 1, 1ull << channel.size.get(), channel.kind.get(),
                channel.id.get()};
    const auto refuse = [&](const char* why) {
      throw Failure("broken AXI rule: the burst of " + str(burst.beats) + " beats of " + str(burst.size) +
                    " bytes at " + channel.address.name + " = " + hex(burst.address) + " " + why);
    };
    if (burst.size > beat) refuse("is wider than the bus");
    if (burst.kind > kWrap) refuse("has the reserved burst type");
    if (burst.beats > (burst.kind == kIncrement ? 256 : 16)) refuse("is too long for its type");
    if (burst.kind == kWrap && (burst.beats == 1 || burst.beats & (burst.beats - 1) || burst.address % burst.size)) {
      refuse("wraps, so it must be aligned and have 2, 4, 8 or 16 beats");
    }
    if (burst.address >> 12 != burst.first(burst.beats - 1) >> 12) refuse("crosses a 4 KiB boundary");
    if (!spare.empty()) {
      burst.data = std::move(spare.back());
      spare.pop_back();
    }
    burst.data.assign(burst.beats * bytes_per_beat, kJunk);
    return burst;
  }

  void retire(std::deque<Burst>& bursts) {
    spare.push_back(std::move(bursts.front().data));
    bursts.pop_front();
  }

  uint64_t after(uint64_t latency) { return bench.now + latency + (bench.stalls ? bench.random() % (latency + 8) : 0); }

  void fault(Burst& burst, const std::string& access, uint64_t address) {
    if (!bus_errors) throw Failure(access + hex(address) + ", " + space->describe(address));
    burst.refused = true;
  }

  void accept_read() {
    Burst burst = accept(ar, beat);
    for (uint64_t index = 0; index < burst.beats; ++index) {
      const uint64_t first = burst.first(index);
      if (!space->read(bench, first, burst.end(index) - first, &burst.data[index * beat + (first & (beat - 1))])) {
        fault(burst, ar.address.name + " reads ", first);
      }
    }
    burst.due = after(read_latency);
    reads.push_back(std::move(burst));
  }

  void drive_read(bool has_credit) {
    returning = has_credit && !reads.empty() && reads.front().due <= bench.now && !r_stalls.now(bench);
    rvalid.set(returning);
    if (!returning) return bench.scramble(rdata);
    const Burst& burst = reads.front();
    rdata.store(&burst.data[burst.done * beat]);
    rlast.set(burst.done + 1 == burst.beats);
    rid.set(burst.id);
    rresp.set(burst.refused ? kDecodeError : 0);
    bandwidth.credit -= beat;
    write_turn = true;
  }

  void take_beat() {
    Burst& burst = filling.front();
    const uint64_t index = burst.done++, first = burst.first(index), base = first & -beat;
    if (wlast && wlast.get() != (burst.done == burst.beats)) {
      throw Failure("broken AXI rule: " + wlast.name + " is " + str(wlast.get()) + " on beat " + str(burst.done) +
                    " of " + str(burst.beats) + " of the burst to " + hex(burst.address));
    }
    uint8_t* const data = &burst.data[index * (beat + strobe_bytes)];
    uint8_t* const strobes = data + beat;
    wdata.load(data);
    wstrb ? wstrb.load(strobes) : void(std::memset(strobes, 0xFF, strobe_bytes));
    if (burst.end(index) - first < beat) mask_unaddressed(strobes, first - base, burst.end(index) - base, first);
    if (const size_t refused = space->write(bench, base, beat, nullptr, strobes); refused < beat) {
      fault(burst, aw.address.name + " writes ", base + refused);
    }
    bandwidth.credit -= beat;
    bytes_written += beat;
    bench.moved = bench.now;
    write_turn = false;
    if (burst.done < burst.beats) return;
    burst.due = after(write_latency);
    writes.push_back(std::move(burst));
    filling.pop_front();
  }

  void mask_unaddressed(uint8_t* strobes, size_t low, size_t high, uint64_t address) const {
    for (size_t lane = 0; lane < beat; ++lane) {
      if ((lane >= low && lane < high) || !(strobes[lane / 8] >> lane % 8 & 1)) continue;
      if (wstrb) {
        throw Failure("broken AXI rule: " + wstrb.name + " enables byte " + str(lane) +
                      ", which is not part of the transfer to " + hex(address));
      }
      strobes[lane / 8] &= ~(1 << lane % 8);
    }
  }

  void drive_response() {
    responding = !writes.empty() && writes.front().due <= bench.now && !b_stalls.now(bench);
    bvalid.set(responding);
    if (!responding) return;
    const Burst& burst = writes.front();
    bid.set(burst.id);
    bresp.set(burst.refused ? kDecodeError : 0);
    for (uint64_t index = 0; index < burst.beats; ++index) {
      const uint8_t* data = &burst.data[index * (beat + strobe_bytes)];
      space->write(bench, burst.first(index) & -beat, beat, data, data + beat);
    }
  }

  const size_t beat, strobe_bytes;
  AddressChannel ar, aw;
  Port wdata, wstrb, wlast;
  Offer w;
  Port rvalid, rready, rdata, rlast, rid, rresp, bvalid, bready, bid, bresp;
  const uint64_t read_latency, write_latency, outstanding;
  const bool bus_errors;
  Bandwidth bandwidth;
  Stalls r_stalls, w_stalls, b_stalls;
  std::deque<Burst> reads, filling, writes;
  std::vector<std::vector<uint8_t>> spare;
  bool returning = false, responding = false, write_turn = false;
};

}  // namespace byoc
