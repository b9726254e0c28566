// What all bus models share: their place in a clock cycle, random stalls and the handshake rule.
#pragma once

#include <algorithm>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "port.h"

namespace byoc {

// The design did something wrong. Python raises it as a HardwareError.
struct Failure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// What unwritten memory holds, so that hardware cannot pass by finding zeros there.
constexpr uint8_t kJunk = 0xA5;

inline std::string str(uint64_t number) { return std::to_string(number); }
inline std::string hex(uint64_t number) {
  char text[20];
  snprintf(text, sizeof text, "0x%llx", static_cast<unsigned long long>(number));
  return text;
}

// One call of a driver. The layout is that of `DriverStep` in byoc/rtl/running/native.py.
struct Step {
  enum Action : uint64_t { kIdle, kWrite, kRead, kWait, kFinish } action;
  uint64_t bus;
  uint64_t address;    // of a register or a buffer; on a stream, which data port
  uint64_t increment;  // from one word's address to the next
  uint64_t mask;       // kWait ends when the masked bits equal `value`
  uint64_t value;      // for kIdle, the cycles
  uint8_t* data;
  uint64_t size;    // in bytes
  uint64_t period;  // `data` repeats after this many bytes
  uint64_t stride;  // from one pass's data to the next
};

// Time and chance, shared by the buses of one simulation.
struct Bench {
  uint64_t now = 0;       // rising edges since reset
  uint64_t moved = 0;     // when any data last moved
  uint64_t advanced = 0;  // when data last moved that a design in an endless loop could not move
  uint32_t steps = 0;     // how many have begun
  double stalls = 0;      // the share of cycles in which a bus holds back
  uint64_t random_state = 0;

  void progress() { moved = advanced = now; }

  uint64_t random() {  // SplitMix64
    uint64_t z = random_state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  // Under stalls, data that is not valid is noise.
  void scramble(Port& port) {
    if (stalls && port) fill_with_noise(port);
  }
  [[gnu::noinline]] void fill_with_noise(Port& port) {
    std::vector<uint64_t> noise(port.bytes / 8 + 1);
    for (uint64_t& word : noise) word = random();
    port.store(noise.data());
  }
};

// Random pauses on one channel. Most last a cycle; a few are long enough to fill a FIFO.
class Stalls {
 public:
  bool now(Bench& bench) { return bench.stalls && draw(bench); }

 private:
  [[gnu::noinline]] bool draw(Bench& bench) {
    constexpr double kMeanLength = 15 / 16.0 + 32.5 / 16;
    if (!left) {
      const double chance = bench.stalls / (bench.stalls + kMeanLength * (1 - bench.stalls));
      if (bench.random() * 0x1p-64 >= chance) return false;
      left = bench.random() % 16 ? 1 : 1 + bench.random() % 64;
    }
    --left;
    return true;
  }
  unsigned left = 0;
};

// A bandwidth limit. Idle time is saved up, but only as far as `limit` bytes.
struct Bandwidth {
  double per_cycle, limit, credit = 0;
  void tick() { credit = std::min(credit + per_cycle, limit); }
};

// The ports and parameters that Python bound to one bus.
struct Binding {
  std::string name;
  std::map<std::string, Port> ports;
  std::map<std::string, double> settings;

  Port port(const std::string& role, uint64_t fallback = 0) const {
    const auto found = ports.find(role);
    return found == ports.end() ? Port(fallback) : found->second;
  }
  double operator[](const std::string& setting) const { return settings.at(setting); }
};

// A ready/valid channel that the design drives: an offer must stand, unchanged, until it is taken.
class Offer {
 public:
  Offer(Port valid, Port ready, const std::vector<Port>& ports) : valid(valid), ready(ready) {
    for (const Port& port : ports) {
      if (port) payload.push_back({port, ""});
    }
  }

  // Call once a cycle. Tells whether the coming edge transfers.
  bool taken() {
    if (standing) check();
    if (!valid.get()) return false;
    const bool refused = !ready.get();
    if (refused && !standing) remember();
    standing = refused;
    return !refused;
  }

  Port valid, ready;

 private:
  [[gnu::noinline]] void remember() {
    for (auto& [port, copy] : payload) port.remember(copy);
  }
  [[gnu::noinline]] void check() const {
    if (!valid.get()) broken(valid.name + " fell");
    for (const auto& [port, copy] : payload) {
      if (!port.equals(copy)) broken(port.name + " changed");
    }
  }
  [[noreturn]] void broken(const std::string& what) const {
    throw Failure("broken handshake: " + what + " while " + ready.name +
                  " was low; under back-pressure, valid and data must hold until they are taken");
  }

  std::vector<std::pair<Port, std::string>> payload;
  bool standing = false;
};

class Bus {
 public:
  Bus(Bench& bench, const Binding& binding) : bench(bench), name(binding.name) {}
  virtual ~Bus() = default;

  // Each cycle: drive() sets the design's inputs, the design settles, sample() looks at its
  // outputs, and the clock rises.
  virtual void drive() {}
  virtual void sample() {}
  virtual bool is_clocked() const { return true; }  // whether it needs those two calls

  // A step of the driver begins, and the clock then runs until done().
  virtual void begin(const Step& step) = 0;
  virtual bool done() { return true; }

  // For the watchdog's message: what this bus waits for, or what it last did.
  virtual std::string state() const = 0;

  // The value of a pin.
  virtual uint64_t level() const { return 0; }

  // Seen from the design: what it took in, and what it gave out.
  uint64_t bytes_read = 0, bytes_written = 0;

 protected:
  Bench& bench;
  const std::string name;
};

}  // namespace byoc
