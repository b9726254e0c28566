// The host in front of a design's AXI4 slave. AXI4-Lite is the same with bursts of one beat and no IDs.
#pragma once

#include "registers.h"

namespace byoc {

class AxiHost final : public RegisterBus {
 public:
  AxiHost(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"]),
        aw(b, "aw", word_bytes),
        ar(b, "ar", word_bytes),
        w{b.port("wvalid"), b.port("wready")},
        wdata(b.port("wdata")),
        wstrb(b.port("wstrb")),
        wlast(b.port("wlast")),
        rdata(b.port("rdata")),
        rlast(b.port("rlast")),
        bresp(b.port("bresp")),
        rresp(b.port("rresp")),
        bid(b.port("bid")),
        rid(b.port("rid")),
        written(b.port("bvalid"), b.port("bready", 1), {bresp, bid}),
        read(b.port("rvalid"), b.port("rready", 1), {rdata, rresp, rlast, rid}),
        burst_beats(b["burst_beats"]) {
    offers = {&written, &read};
    is_axi = true;
  }

  void drive() override {
    // A master need not wait for one response before it makes the next request.
    const uint64_t most_under_way = bench.provoking && !gap ? 4 : 1;
    if (bursts.size() < most_under_way && may_issue()) issue_burst();
    if (!busy() && quiet && !bench.stalls) return;
    if (aw.raise(bench)) announce(aw);
    if (w.raise(bench)) put_beat(issued - w.owed);
    if (ar.raise(bench)) announce(ar);
    if (!aw.raised) bench.scramble(aw.address);
    if (!w.raised) bench.scramble(wdata, wstrb);
    if (!ar.raised) bench.scramble(ar.address);
    const bool able = !response_stalls.now(bench);
    written.admit(bench, able);
    read.admit(bench, able);
    quiet = !busy();
  }

  void sample() override {
    const bool answered_write = written.taken(), answered_read = read.taken();
    if (written.made) require_asked(written, writing());
    if (read.made) require_asked(read, !writing());
    aw.sample(), w.sample(), ar.sample();
    if (answered_write || answered_read) take_response();
  }

 private:
  struct Channel {
    Port valid, ready;
    uint64_t owed = 0;  // transfers that have been issued, and that this channel has yet to carry
    bool raised = false;
    Stalls stalls;

    // Drives valid. Tells whether a transfer is new in this cycle.
    bool raise(Bench& bench) {
      if (raised) return false;
      raised = owed && !stalls.now(bench);
      valid.set(raised);
      return raised;
    }
    void sample() {
      if (raised && ready.get()) raised = false, --owed;
    }
  };

  struct AddressChannel : Channel {
    AddressChannel(const Binding& b, const std::string& prefix, size_t word_bytes)
        : Channel{b.port(prefix + "valid"), b.port(prefix + "ready")},
          address(b.port(prefix + "addr")),
          length(b.port(prefix + "len")),
          increments(b.port(prefix + "burst")),
          id(b.port(prefix + "id")) {
      b.port(prefix + "size").set(__builtin_ctz(word_bytes));
    }
    Port address, length, increments, id;
  };

  struct Burst {
    uint64_t first, end;  // in words from the start of the step
  };

  uint64_t next_burst_beats() const {
    const AddressChannel& channel = writing() ? aw : ar;
    const uint64_t at = address_of(issued),
                   most = std::min({unissued(), burst_beats, uint64_t(1) << channel.length.bits});
    if (most == 1 || at % word_bytes) return 1;
    if (increment() == word_bytes) return std::min(most, (4096 - at % 4096) / word_bytes);
    return increment() == 0 && channel.increments ? std::min<uint64_t>(most, 16) : 1;
  }

  void issue_burst() {
    const uint64_t beats = next_burst_beats();
    bursts.push_back({issued, issued + beats});
    count_issued(beats);
    writing() ? (++aw.owed, w.owed += beats) : ++ar.owed;
  }

  void announce(AddressChannel& channel) {
    const Burst& burst = bursts[bursts.size() - channel.owed];
    put_address(channel.address, burst.first);
    channel.length.set(burst.end - burst.first - 1);
    channel.increments.set(increment() || burst.end - burst.first == 1);
    channel.id.set(bench.strict ? bench.steps : 0);  // one for a whole step, so that answers come in order
  }

  void put_beat(uint64_t word) {
    put_data(wdata, wstrb, word);
    if (wlast)
      wlast.set(std::any_of(bursts.begin(), bursts.end(), [&](const Burst& each) { return each.end == word + 1; }));
  }

  void take_response() {
    const uint64_t code = (writing() ? bresp : rresp).get(), end = bursts.front().end;
    if (code >= 2) throw Failure(name + " answered " + access() + " with " + (code == 2 ? "SLVERR" : "DECERR"));
    if (code && bench.strict) {
      throw Failure(name + " answered " + access() + " with EXOKAY, which is only for an exclusive access");
    }
    const Port &asked = (writing() ? aw : ar).id, &given = writing() ? bid : rid;
    if (asked && given && asked.get() != given.get()) {
      throw Failure("broken AXI rule: " + given.name + " is " + str(given.get()) + " in the answer to " + access() +
                    ", whose " + asked.name + " was " + str(asked.get()));
    }
    if (!writing() && rlast && rlast.get() != (completed + 1 == end)) {
      const uint64_t first = bursts.front().first;
      throw Failure("broken AXI rule: " + rlast.name + " is " + str(rlast.get()) + " on beat " +
                    str(completed - first + 1) + " of " + str(end - first) + " of the burst at " +
                    hex(address_of(first)));
    }
    do complete(rdata);
    while (writing() && completed < end);
    if (completed == end) bursts.erase(bursts.begin());
  }

  // The channel that has yet to carry some of the oldest burst under way, if any has.
  const Channel* unfinished_request() const {
    if (aw.owed == bursts.size()) return &aw;
    if (issued - w.owed < bursts.front().end) return &w;
    return ar.owed == bursts.size() ? &ar : nullptr;
  }

  void require_asked(const Offer& response, bool right_kind) const {
    if (!busy() || !right_kind) {
      throw Failure("broken handshake: " + response.valid.name + " is high with no access under way for it to answer");
    }
    if (const Channel* request = unfinished_request()) {
      throw Failure("broken handshake: " + response.valid.name + " rose before " + request->ready.name + " took " +
                    access() + "; a response comes in a later cycle than its request");
    }
  }

  std::string awaited() const override {
    if (const Channel* request = busy() ? unfinished_request() : nullptr) return request->ready.name;
    return (writing() ? written : read).valid.name;
  }

  AddressChannel aw, ar;
  Channel w;
  Port wdata, wstrb, wlast, rdata, rlast, bresp, rresp, bid, rid;
  Offer written, read;
  const uint64_t burst_beats;
  std::vector<Burst> bursts;  // under way, the oldest first
  Stalls response_stalls;
  bool quiet = true;  // the valid signals are already low
};

}  // namespace byoc
