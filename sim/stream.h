// Ready/valid streams and AXI4-Stream, in both directions. A beat has one or more data ports.
#pragma once

#include <deque>

#include "bus.h"

namespace byoc {

inline std::vector<Port> data_ports(const Binding& binding) {
  std::vector<Port> ports;
  while (Port port = binding.port("data" + str(ports.size()))) ports.push_back(port);
  return ports;
}

class Stream : public Bus {
 protected:
  Stream(Bench& bench, const Binding& binding)
      : Bus(bench, binding), keep(binding.port("keep")), latency(binding["latency"]) {
    for (const Port& port : data_ports(binding)) beat_bytes += port.bytes;
    const double per_cycle = binding["bytes_per_cycle"];
    bandwidth = {per_cycle, beat_bytes + per_cycle};
    unhindered = !per_cycle && !bench.stalls;
  }

  // Call once a cycle. Tells whether stalls and bandwidth let a beat through.
  bool open() { return unhindered || limited(); }
  void spend() {
    if (!unhindered) bandwidth.credit -= beat_bytes;
  }

  Port keep;
  const uint64_t latency;
  size_t beat_bytes = 0;
  uint64_t beats = 0;

 private:
  [[gnu::noinline]] bool limited() {
    bandwidth.tick();
    return !stalls.now(bench) && (!bandwidth.per_cycle || bandwidth.credit >= beat_bytes);
  }

  Bandwidth bandwidth;
  Stalls stalls;
  bool unhindered;
};

// Into the design. Each kWrite queues a packet for one data port.
class StreamSource final : public Stream {
 public:
  StreamSource(Bench& bench, const Binding& binding)
      : Stream(bench, binding),
        valid(binding.port("valid")),
        ready(binding.port("ready", 1)),
        last(binding.port("last")),
        strobe(binding.port("strb")),
        marks(last || keep || strobe) {
    for (const Port& port : data_ports(binding)) fields.push_back({port});
  }

  void begin(const Step& step) override {
    flushing = step.action != Step::kWrite;
    if (flushing || !step.size) return;
    Field& field = fields[step.address];
    field.packets.push_back({step.data, step.size, step.period, std::max(bench.now, bench.awake) + latency});
    if (step.address != 0) return;
    queued += (step.size + field.port.bytes - 1) / field.port.bytes;
    bench.packets = std::max(bench.packets, ++packets);
  }
  bool done() override { return !flushing || beats == queued; }

  void drive() override {
    const bool may_offer = open();
    if (offering) return;
    offering = may_offer && beats < queued && fields[0].current().start <= bench.now;
    valid.set(offering);
    if (!offering) return bench.stalls ? scramble() : void();
    if (marks) mark(fields[0].packet.left, fields[0].port.bytes);
    for (Field& field : fields) field.next();
  }

  void sample() override {
    if (!offering || !ready.get()) return;
    offering = false;
    spend();
    ++beats;
    bytes_read += beat_bytes;
    bench.progress();
  }

  std::string state() const override {
    if (beats == queued) return name + " has had all its " + str(beats) + " beats taken";
    return name + " waits for " + ready.name + ", with " + str(beats) + " of " + str(queued) + " beats taken";
  }

 private:
  struct Packet {
    const uint8_t* data;
    uint64_t left, period, start, offset = 0;
  };

  struct Field {
    Port port;
    std::deque<Packet> packets;
    Packet packet{};

    Packet& current() {
      if (!packet.left) packet = packets.front(), packets.pop_front();
      return packet;
    }

    void next() {
      current();
      const size_t size = std::min<uint64_t>(packet.left, port.bytes);
      port.store(packet.data + packet.offset, size);
      packet.offset += size;
      if (packet.offset == packet.period) packet.offset = 0;
      packet.left -= size;
    }
  };

  [[gnu::noinline]] void scramble() {
    for (Field& field : fields) bench.scramble(field.port);
    bench.scramble(last, keep, strobe);
    marked = 0;
  }

  // A bit of `keep` stands for a byte or, in a design that has fewer bits, for a lane.
  [[gnu::noinline]] void mark(uint64_t left, size_t width) {
    last.set(left <= width);
    const size_t size = std::min<uint64_t>(left, width);
    if (size == marked) return;
    marked = size;
    for (Port* port : {&keep, &strobe}) {
      if (!*port) continue;
      std::vector<uint8_t> mask(port->bytes);
      for (size_t bit = 0; bit * width < size * port->bits; ++bit) mask[bit / 8] |= 1 << bit % 8;
      port->store(mask.data());
    }
  }

  Port valid, ready, last, strobe;
  const bool marks;
  std::vector<Field> fields;
  uint64_t queued = 0, packets = 0;
  size_t marked = 0;
  bool offering = false, flushing = false;
};

// Holds a stream's `last` to the arrays that the driver receives. One array may be several packets if
// they end with its rows, or if the driver sent as many. One packet may be several arrays.
class PacketEnds {
 public:
  PacketEnds(const Bench& bench, std::string last) : bench(bench), last(std::move(last)) {}

  void add_beat(uint64_t bytes, bool ends) {
    beats.push_back({bytes, ends});
    is_open = !ends;
    match();
  }
  void add_array(uint64_t bytes, uint64_t row_bytes) {
    size = bytes, row = row_bytes, filled = 0;
    match();
  }
  void require_ended() const {
    if (is_open) broken("is low on the final beat, so the packet never ends");
  }

 private:
  struct Beat {
    uint64_t bytes;
    bool ends;
  };

  void match() {
    for (; filled < size && !beats.empty(); beats.pop_front()) {
      filled += beats.front().bytes;
      if (beats.front().ends && ++ended >= bench.packets && filled < size && filled % row) {
        broken("is high after " + str(filled) + " of the " + str(size) + " bytes that the driver receives");
      }
    }
  }
  [[noreturn]] void broken(const std::string& what) const {
    throw Failure("broken packet: " + last + " " + what + "; if it means something else, give the Stream strict=False");
  }

  const Bench& bench;
  const std::string last;
  std::deque<Beat> beats;  // those that no array has taken yet
  uint64_t size = 0, row = 0, filled = 0, ended = 0;
  bool is_open = false;
};

// Out of the design. Beats are taken whenever they come, so that one stream never blocks another.
// Each kRead waits for one data port's beats.
class StreamSink final : public Stream {
 public:
  StreamSink(Bench& bench, const Binding& binding)
      : Stream(bench, binding),
        offer(binding.port("valid"), binding.port("ready", 1), payload(binding)),
        last(binding.port("last")),
        strobe(binding.port("strb")),
        strict(bench.strict && binding["strict"]),
        packets(bench, last.name) {
    offers = {&offer};
    is_axi = strict && binding["axi"];
    for (const Port& port : data_ports(binding)) fields.push_back({port});
    wanted = &fields[0];
    beat.resize(beat_bytes);
    kept.resize(keep.bytes);
  }

  void begin(const Step& step) override {
    waiting = step.action == Step::kRead;
    if (waiting) {
      wanted = &fields[step.address];
      wanted->expect(step.data, step.size);
      if (strict && last && step.address == 0) packets.add_array(step.size, step.period);
      return;
    }
    size_t unread = ~size_t{0};
    for (const Field& field : fields) unread = std::min(unread, field.early_sizes.size());
    if (unread) throw Failure(offer.valid.name + " gave " + str(unread) + " more beats than the driver received");
    // A beat with no bytes may end a packet, and may still be on offer.
    if (bench.ended && !offer.valid.get()) packets.require_ended();
  }

  bool done() override { return !waiting || (!wanted->left && bench.now >= arrival); }

  // Without a ready port, the design cannot be held back.
  void drive() override { strict ? offer.admit(bench, open()) : offer.ready.set(open()); }

  void sample() override {
    if (!offer.taken()) return;
    spend();
    ++beats;
    bytes_written += beat_bytes;
    arrival = bench.now + 1 + latency;
    bench.moved = bench.now;
    if (wanted->left) bench.progress();
    for (Field& field : fields) {
      const bool whole = !keep || &field != &fields[0];
      if (whole && field.left >= field.port.bytes) {
        field.port.load(field.to);
        field.advance(field.port.bytes);
      } else {
        field.port.load(beat.data());
        field.put(beat.data(), whole ? field.port.bytes : drop_unkept(field.port.bytes));
      }
    }
    if (strict) check_marks();
  }

  std::string state() const override {
    const Field& field = *wanted;
    if (!field.left) return name + " has given " + str(beats) + " beats";
    const auto in_beats = [&](uint64_t bytes) { return (bytes + field.port.bytes - 1) / field.port.bytes; };
    return name + " waits for " + offer.valid.name + ", with " +
           str(in_beats(field.size) - in_beats(field.left)) + " of " + str(in_beats(field.size)) +
           " beats received";
  }

 private:
  struct Field {
    Port port;
    uint8_t* to = nullptr;
    uint64_t size = 0, left = 0;
    // Beats that came before the driver asked for them.
    std::deque<uint8_t> early;
    std::deque<uint32_t> early_sizes;

    void advance(size_t bytes) { to += bytes, left -= bytes; }

    [[gnu::noinline]] void put(const uint8_t* from, size_t bytes) {
      if (left) {
        bytes = std::min<uint64_t>(bytes, left);
        std::memcpy(to, from, bytes);
        advance(bytes);
      } else if (bytes) {
        early.insert(early.end(), from, from + bytes);
        early_sizes.push_back(bytes);
      }
    }

    void expect(uint8_t* data, uint64_t bytes) {
      to = data;
      size = left = bytes;
      for (; left && !early_sizes.empty(); early_sizes.pop_front()) {
        const size_t used = std::min<uint64_t>(early_sizes.front(), left);
        std::copy_n(early.begin(), used, to);
        advance(used);
        early.erase(early.begin(), early.begin() + early_sizes.front());
      }
    }
  };

  static std::vector<Port> payload(const Binding& binding) {
    std::vector<Port> ports = data_ports(binding);
    for (const char* role : {"last", "keep", "strb"}) ports.push_back(binding.port(role));
    return ports;
  }

  [[gnu::noinline]] size_t drop_unkept(size_t width) {
    keep.load(kept.data());
    const size_t unit = width / keep.bits;
    size_t size = 0;
    for (size_t bit = 0; bit < keep.bits; ++bit) {
      if (!(kept[bit / 8] >> bit % 8 & 1)) continue;
      if (size != bit * unit) std::memmove(&beat[size], &beat[bit * unit], unit);
      size += unit;
    }
    return size;
  }

  [[gnu::noinline]] void check_marks() {
    if (keep && strobe.bits == keep.bits) {
      std::vector<uint8_t> strobed(strobe.bytes);
      strobe.load(strobed.data());
      for (size_t at = 0; at < strobed.size(); ++at) {
        if (!(strobed[at] & ~kept[at])) continue;
        throw Failure("broken AXI rule: " + strobe.name + " marks a byte that " + keep.name + " drops");
      }
    }
    if (last) packets.add_beat(keep ? drop_unkept(fields[0].port.bytes) : fields[0].port.bytes, last.get());
  }

  Offer offer;
  Port last, strobe;
  const bool strict;
  PacketEnds packets;
  std::vector<Field> fields;
  Field* wanted;
  std::vector<uint8_t> beat, kept;
  uint64_t arrival = 0;
  bool waiting = false;
};

}  // namespace byoc
