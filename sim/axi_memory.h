// DRAM behind a design's AXI4 master: one bandwidth for reads and writes together, and a latency
// for each. A read takes its data when its address is accepted and a write lands with its
// response, so a design that reads back without waiting for the response sees the old data.
#pragma once

#include <array>
#include <deque>

#include "memory.h"

namespace byoc {

class AxiMemory final : public MemoryBus {
 public:
  AxiMemory(Bench& bench, const Binding& b)
      : MemoryBus(bench, b, b["word_bytes"], b["bytes_per_cycle"], b["burst_bytes"]),
        strobe_bytes((beat + 7) / 8),
        ar(b, "ar", beat),
        aw(b, "aw", beat),
        wdata(b.port("wdata")),
        wstrb(b.port("wstrb")),
        wlast(b.port("wlast")),
        w(b.port("wvalid"), b.port("wready"), {wdata, wstrb, wlast, b.port("wuser")}),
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
        most_in_flight(b["read_bytes_in_flight"]),
        bus_errors(b["bus_errors"]),
        arriving{std::vector<uint8_t>(beat + strobe_bytes)} {
    offers = {&ar.offer, &aw.offer, &w};
    is_axi = true;
    answered.fill(~0ull);
  }

  void begin(const Step& step) override {
    MemoryBus::begin(step);
    if (step.action != Step::kFinish) return;
    // A processor's idle loop may write the same few words over and over.
    const auto is_new = [&](const Burst& each) { return !std::count(answered.begin(), answered.end(), each.address); };
    const size_t unanswered = std::count_if(filling.begin(), filling.end(), is_new) +
                              std::count_if(writes.begin() + responding, writes.end(), is_new) +
                              (!early.empty() && (!aw.offer.standing || is_new({aw.address.get()})));
    if (unanswered) {
      throw Failure("the design finished with " + str(unanswered) + " writes to " + name +
                    " still on their way; it must wait for " + bvalid.name + " before it says that it is done");
    }
  }

  void drive() override {
    ar.offer.admit(bench, has_room_for_read() && !ar.stalls.now(bench));
    const bool may_announce = !bench.provoking || lets_address_in();
    aw.offer.admit(bench, may_announce && open_writes < outstanding && !aw.stalls.now(bench));
    const bool may_write = (!filling.empty() || (takes_data_first && early.size() < 4)) && !w_stalls.now(bench);
    const bool would_write = may_write && w.valid.get();
    double credit = MemoryBus::credit(would_write || (!returning && has_read_due()));
    // When there is credit for only one beat, reads and writes take turns.
    if (!returning) {
      drive_read(credit >= (would_write && write_turn ? 2 * beat : beat));
      if (returning) credit -= beat;
    }
    w.admit(bench, may_write && credit >= beat);
    if (!responding) drive_response();
  }

  void sample() override {
    if (returning && rready.get()) {
      returning = false;
      bytes_read += beat;
      in_flight -= beat;
      bench.moved = bench.now;
      if (++reads.front().done == reads.front().beats) retire(reads), --open_reads;
    }
    if (responding && bready.get()) {
      responding = false;
      retire(writes), --open_writes;
    }
    if (w.taken()) take_beat();
    if (ar.offer.taken()) accept_read();
    if (aw.offer.taken()) accept_write();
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
  static constexpr uint64_t kNever = ~0ull;

  struct AddressChannel {
    AddressChannel(const Binding& b, const std::string& prefix, size_t beat)
        : address(b.port(prefix + "addr")),
          length(b.port(prefix + "len")),
          size(b.port(prefix + "size", __builtin_ctz(beat))),
          kind(b.port(prefix + "burst", kIncrement)),
          id(b.port(prefix + "id")),
          lock(b.port(prefix + "lock")),
          cache(b.port(prefix + "cache")),
          offer(b.port(prefix + "valid"), b.port(prefix + "ready"),
                {address, length, size, kind, id, lock, cache, b.port(prefix + "prot"), b.port(prefix + "qos"),
                 b.port(prefix + "region"), b.port(prefix + "user")}) {}
    Port address, length, size, kind, id, lock, cache;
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

  struct WriteBeat {
    std::vector<uint8_t> data;  // followed by its strobes
    bool last = false;
  };

  // A slave may wait for a burst's data before it takes the address, or take the data first.
  [[gnu::noinline]] bool lets_address_in() {
    if (w.made && data_awaited.has_just_relented(bench)) {
      WaryReceiver::accuse(w.valid.name, aw.offer.ready.name + " or " + w.ready.name);
    }
    if (aw.offer.made && !aw.offer.standing) data_awaited.transferred();
    if (bench.now % 32 == 0) takes_data_first = bench.chance(0.5);
    return data_awaited.lets(bench, filling.empty() && (w.standing || !early.empty()));
  }

  // Bursts with different IDs may be answered in any order, and the beats of reads may be interleaved.
  [[gnu::noinline]] void reorder(std::deque<Burst>& bursts) {
    if (bursts.empty()) return;
    const auto chosen = bursts.begin() + bench.random() % bursts.size();
    const auto first = std::find_if(bursts.begin(), chosen, [&](const Burst& each) { return each.id == chosen->id; });
    if (first->due <= bench.now) std::rotate(bursts.begin(), first, first + 1);
  }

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
    if (bench.strict) {
      const uint64_t cache = channel.cache.get(), bytes = burst.beats * burst.size;
      if (cache >> 2 && !(cache & 2)) refuse("has a reserved memory type: it allocates, but is not modifiable");
      if (channel.lock.get() & 1 && (burst.beats > 16 || bytes > 128 || bytes & (bytes - 1) || burst.address % bytes)) {
        refuse("is exclusive, so it must be an aligned power of two, of at most 128 bytes and 16 beats");
      }
    }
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

  uint64_t after(uint64_t latency) {
    if (bench.provoking && bench.chance(0.125)) return bench.now + 1;
    return bench.now + latency + (bench.stalls ? bench.random() % (latency + 8) : 0);
  }

  void fault(Burst& burst, const std::string& access, uint64_t address) {
    if (!bus_errors) throw Failure(access + hex(address) + ", " + space->describe(address));
    burst.refused = true;
  }

  // A burst that is longer than the limit on bytes goes alone.
  bool has_room_for_read() const {
    if (open_reads >= outstanding) return false;
    return !most_in_flight || reads.empty() || in_flight + (ar.length.get() + 1) * beat <= most_in_flight;
  }

  void accept_read() {
    Burst burst = accept(ar, beat);
    burst.due = after(read_latency);
    for (uint64_t index = 0; index < burst.beats; ++index) {
      const uint64_t first = burst.first(index);
      if (!space->read(bench, first, burst.end(index) - first, &burst.data[index * beat + (first & (beat - 1))])) {
        if (bench.ended) {
          burst.due = kNever;
        } else {
          fault(burst, ar.address.name + " reads ", first);
        }
      }
    }
    in_flight += burst.beats * beat;
    reads.push_back(std::move(burst)), ++open_reads;
  }

  bool has_read_due() const { return !reads.empty() && reads.front().due <= bench.now; }

  [[gnu::always_inline]] void drive_read(bool has_credit) {
    if (bench.provoking && rid) reorder(reads);
    returning = has_credit && has_read_due() && !r_stalls.now(bench);
    rvalid.set(returning);
    if (!returning) return bench.scramble(rdata, rlast, rid, rresp);
    const Burst& burst = reads.front();
    rdata.store(&burst.data[burst.done * beat]);
    rlast.set(burst.done + 1 == burst.beats);
    rid.set(burst.id);
    rresp.set(burst.refused ? kDecodeError : 0);
    spend();
    write_turn = true;
  }

  void accept_write() {
    filling.push_back(accept(aw, beat + strobe_bytes)), ++open_writes;
    for (; !early.empty() && !filling.empty(); early.pop_front()) fill(early.front());
  }

  void take_beat() {
    uint8_t* const strobes = arriving.data.data() + beat;
    wdata.load(arriving.data.data());
    wstrb ? wstrb.load(strobes) : void(std::memset(strobes, 0xFF, strobe_bytes));
    arriving.last = wlast.get();
    spend();
    bytes_written += beat;
    bench.moved = bench.now;
    write_turn = false;
    filling.empty() ? early.push_back(arriving) : fill(arriving);
  }

  void fill(const WriteBeat& given) {
    Burst& burst = filling.front();
    const uint64_t index = burst.done++, first = burst.first(index), base = first & -beat;
    if (wlast && given.last != (burst.done == burst.beats)) {
      throw Failure("broken AXI rule: " + wlast.name + " is " + str(given.last) + " on beat " + str(burst.done) +
                    " of " + str(burst.beats) + " of the burst to " + hex(burst.address));
    }
    uint8_t* const data = &burst.data[index * (beat + strobe_bytes)];
    uint8_t* const strobes = data + beat;
    std::memcpy(data, given.data.data(), beat + strobe_bytes);
    if (burst.end(index) - first < beat) mask_unaddressed(strobes, first - base, burst.end(index) - base, first);
    if (const size_t refused = space->write(bench, base, beat, nullptr, strobes); refused < beat) {
      fault(burst, aw.address.name + " writes ", base + refused);
    }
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

  [[gnu::always_inline]] void drive_response() {
    if (bench.provoking && bid) reorder(writes);
    responding = !writes.empty() && writes.front().due <= bench.now && !b_stalls.now(bench);
    bvalid.set(responding);
    if (!responding) return bench.scramble(bid, bresp);
    const Burst& burst = writes.front();
    answered[answers++ % answered.size()] = burst.address;
    bid.set(burst.id);
    bresp.set(burst.refused ? kDecodeError : 0);
    for (uint64_t index = 0; index < burst.beats; ++index) {
      const uint8_t* data = &burst.data[index * (beat + strobe_bytes)];
      space->write(bench, burst.first(index) & -beat, beat, data, data + beat);
    }
  }

  const size_t strobe_bytes;
  AddressChannel ar, aw;
  Port wdata, wstrb, wlast;
  Offer w;
  Port rvalid, rready, rdata, rlast, rid, rresp, bvalid, bready, bid, bresp;
  const uint64_t read_latency, write_latency, outstanding, most_in_flight;
  uint64_t in_flight = 0;  // bytes of reads
  const bool bus_errors;
  Stalls r_stalls, w_stalls, b_stalls;
  std::deque<Burst> reads, filling, writes;
  uint64_t open_reads = 0, open_writes = 0;  // how many those hold, which a deque is slow to tell
  std::vector<std::vector<uint8_t>> spare;
  bool returning = false, responding = false, write_turn = false;

  WriteBeat arriving;
  std::deque<WriteBeat> early;  // beats that were taken before their address
  bool takes_data_first = false;
  WaryReceiver data_awaited;
  std::array<uint64_t, 16> answered;  // the addresses of the latest writes
  size_t answers = 0;
};

}  // namespace byoc
