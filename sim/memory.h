// The buffers that a driver has put within a design's reach, and the bandwidth of ports that share them.
#pragma once

#include <memory>
#include <optional>

#include "bus.h"

namespace byoc {

class AddressSpace {
 public:
  struct Buffer {
    std::string name;
    uint64_t address, size;
    uint8_t* data;
    bool writable;
    bool retired = false;
    // For each 64 bytes, the last step that touched them: touching them again is not progress.
    std::vector<uint32_t> touched = std::vector<uint32_t>(size / 64 + 1);

    bool holds(uint64_t first, size_t bytes) const {
      return first - address < size && bytes <= size - (first - address);
    }
  };

  void map(Buffer buffer) {
    remove([](const Buffer& each) { return each.retired; });
    buffers.push_back(std::move(buffer));
  }
  void unmap(uint64_t address) {
    remove([&](const Buffer& each) { return each.address == address; });
  }

  // When its layer ends, a buffer stays until the next one is made, since a processor goes on running
  // its firmware. Writes no longer change it.
  void retire(uint64_t address) { find(address, 1)->retired = true; }

  // Tells whether any byte is in a buffer. A design reads whole words, so the others are junk.
  bool read(Bench& bench, uint64_t address, size_t size, uint8_t* to) {
    if (Buffer* buffer = find(address, size)) {
      std::memcpy(to, touch(bench, *buffer, address), size);
      return true;
    }
    bool any = false;
    for (size_t i = 0; i < size; ++i) {
      Buffer* buffer = find(address + i, 1);
      to[i] = buffer ? *touch(bench, *buffer, address + i) : kJunk;
      any |= buffer != nullptr;
    }
    return any;
  }

  // Writes the bytes whose strobe bit is set, and gives the offset of the first that no writable
  // buffer holds, or `size`. Without `from`, it only checks.
  size_t write(Bench& bench, uint64_t address, size_t size, const uint8_t* from, const uint8_t* strobes) {
    Buffer* const whole = find(address, size);
    for (size_t i = 0; i < size; ++i) {
      if (!(strobes[i / 8] >> i % 8 & 1)) continue;
      Buffer* buffer = whole ? whole : find(address + i, 1);
      if (!buffer || !buffer->writable) return i;
      if (from && !buffer->retired) *touch(bench, *buffer, address + i) = from[i];
    }
    return size;
  }

  // The byte at an address that a buffer holds.
  const uint8_t* at(uint64_t address) {
    Buffer* buffer = find(address, 1);
    return buffer->data + (address - buffer->address);
  }

  // The host's own access, which takes no cycles.
  void copy(const Step& step) {
    if (step.action != Step::kWrite && step.action != Step::kRead) return;
    Buffer* buffer = find(step.address, step.size);
    if (!buffer) return;
    uint8_t* data = buffer->data + (step.address - buffer->address);
    step.action == Step::kWrite ? std::memcpy(data, step.data, step.size) : std::memcpy(step.data, data, step.size);
  }

  // Where a refused address lies, in terms of the nearest buffer.
  std::string describe(uint64_t address) const {
    std::string text = "outside the buffers, of which there are none";
    uint64_t nearest = ~0ull;
    for (const Buffer& buffer : buffers) {
      if (buffer.holds(address, 1)) return "in " + buffer.name + ", which is read-only";
      const bool before = address < buffer.address;
      const uint64_t distance = before ? buffer.address - address : address - buffer.address - buffer.size;
      if (distance >= nearest) continue;
      nearest = distance;
      text = "outside the buffers: " + str(distance) + (before ? " bytes before " : " bytes past the end of ") +
             buffer.name + " (" + str(buffer.size) + " bytes)";
    }
    return text;
  }

 private:
  template <class Test>
  void remove(Test test) {
    buffers.erase(std::remove_if(buffers.begin(), buffers.end(), test), buffers.end());
    recent = 0;
  }

  Buffer* find(uint64_t address, size_t size) {
    if (recent < buffers.size() && buffers[recent].holds(address, size)) return &buffers[recent];
    for (recent = 0; recent < buffers.size(); ++recent) {
      if (buffers[recent].holds(address, size)) return &buffers[recent];
    }
    return nullptr;
  }

  static uint8_t* touch(Bench& bench, Buffer& buffer, uint64_t address) {
    const uint64_t offset = address - buffer.address;
    bench.moved = bench.now;
    if (buffer.touched[offset / 64] != bench.steps) {
      buffer.touched[offset / 64] = bench.steps;
      bench.progress();
    }
    return buffer.data + offset;
  }

  std::vector<Buffer> buffers;
  size_t recent = 0;
};

// One bandwidth for several ports. When it is short, the port that has waited longest is served first.
class SharedBandwidth {
 public:
  // Gives the port its number. The first port to join sets the rate.
  size_t join(const Bandwidth& own, double beat) {
    if (claims.empty()) total = own;
    claims.push_back({beat});
    double beats = 0;
    for (const Claim& claim : claims) beats += claim.beat;
    total.limit = std::max(total.limit, 2 * beats);
    return claims.size() - 1;
  }

  bool has_ports() const { return !claims.empty(); }

  // Each port calls this once a cycle. Tells how many bytes it may move.
  double credit(size_t port, bool has_work, uint64_t now) {
    if (ticked != now) total.tick(), ticked = now;
    uint64_t& place = claims[port].place;
    place = !has_work ? kNotWaiting : place == kNotWaiting ? next_place++ : place;
    double credit = total.credit;
    for (const Claim& other : claims) credit -= other.place < place ? other.beat : 0;
    return credit;
  }

  void spend(size_t port) {
    total.credit -= claims[port].beat;
    claims[port].place = kNotWaiting;
  }

 private:
  static constexpr uint64_t kNotWaiting = ~0ull;
  struct Claim {
    double beat;
    uint64_t place = kNotWaiting;  // in the queue
  };

  Bandwidth total{};
  std::vector<Claim> claims;
  uint64_t ticked = ~0ull, next_place = 0;
};

// One port of a memory: its buffers, its bandwidth, and the host's own access to it.
class MemoryBus : public Bus {
 public:
  // A port that cannot be made to wait.
  MemoryBus(Bench& bench, const Binding& binding) : Bus(bench, binding) {}
  // A port that moves `beat` bytes at a time. A rate of 0 is no limit. It can save up `burst` bytes of its rate.
  MemoryBus(Bench& bench, const Binding& binding, size_t beat, double bytes_per_cycle, double burst)
      : Bus(bench, binding), beat(beat), bandwidth{bytes_per_cycle, std::max(burst, 2.0 * beat)} {}

  void begin(const Step& step) override {
    space->copy(step);
    watched = step.action == Step::kWait ? space->at(step.address) : nullptr;
    wait = step;
  }
  bool done() override {
    if (watched && (watched_word() & wait.mask) == wait.value) watched = nullptr;
    return !watched;
  }
  std::string waiting_state() const override {
    if (!watched) return state();
    return "the host waits for bits " + hex(wait.mask) + " at " + hex(wait.address) + " to be " + hex(wait.value) +
           ", and they are " + hex(watched_word() & wait.mask) + "; " + state();
  }

  // Makes this one more port of another's memory.
  virtual void share(MemoryBus& owner) {
    if (!owner.shared) {
      owner.shared = std::make_shared<SharedBandwidth>();
      owner.join_shared();
    }
    adopt(owner);
    join_shared();
  }

  void succeed(const Bus& old) override {
    Bus::succeed(old);
    adopt(static_cast<const MemoryBus&>(old));
    seat = static_cast<const MemoryBus&>(old).seat;
  }

  std::shared_ptr<AddressSpace> space = std::make_shared<AddressSpace>();

 protected:
  void adopt(const MemoryBus& other) { space = other.space, shared = other.shared; }

  // Call once a cycle. Tells how many bytes this port may move.
  double credit(bool has_work) {
    double own = 1e9;
    if (bandwidth.per_cycle) bandwidth.tick(), own = bandwidth.credit;
    return seat ? std::min(own, shared->credit(*seat, has_work, bench.now)) : own;
  }
  void spend() {
    bandwidth.credit -= beat;
    if (seat) shared->spend(*seat);
  }

  const size_t beat = 0;

 private:
  void join_shared() {
    seat.reset();
    if (beat && (bandwidth.per_cycle || shared->has_ports())) seat = shared->join(bandwidth, beat);
  }
  uint64_t watched_word() const {
    uint64_t word = 0;
    for (size_t i = 0; i < wait.size; ++i) word |= uint64_t(watched[i]) << 8 * i;
    return word;
  }

  Bandwidth bandwidth{};
  std::shared_ptr<SharedBandwidth> shared;  // null while the memory has one port
  std::optional<size_t> seat;               // its number in the shared bandwidth
  const uint8_t* watched = nullptr;         // the bytes that the host waits on
  Step wait{};
};

}  // namespace byoc
