// What a bus model is: how it is bound to ports, its place in a clock cycle, and the driver's steps.
#pragma once

#include <map>

#include "handshake.h"

namespace byoc {

// One call of a driver. The layout is that of `DriverStep` in byoc/rtl/running/native.py.
struct Step {
  enum Action : uint64_t { kIdle, kWrite, kRead, kWait, kFinish, kReset } action;
  uint64_t bus;
  uint64_t address;    // of a register or a buffer; on a stream, which data port; for kIdle, 1 for the bus's clock
  uint64_t increment;  // from one word's address to the next
  uint64_t mask;       // kWait ends when the masked bits equal `value`
  uint64_t value;      // for kIdle, the cycles
  uint8_t* data;
  uint64_t size;    // in bytes
  uint64_t period;  // `data` repeats after this many bytes; when a stream is read, a row's bytes;
                    // of packed slaves, which one
  uint64_t stride;  // from one pass's data to the next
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
  double setting(const std::string& key, double fallback) const {
    return settings.count(key) ? settings.at(key) : fallback;
  }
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

  // Called in each idle cycle after reset, in place of those two. Tells whether the design has begun to work.
  virtual bool stirs() {
    return std::any_of(offers.begin(), offers.end(), [](const Offer* offer) { return offer->valid.get(); });
  }

  // Called at the end of reset.
  virtual void require_quiet() const {
    for (const Offer* offer : offers) {
      if (!is_axi || !offer->valid.get()) continue;
      throw Failure("broken AXI rule: " + offer->valid.name +
                    " is high at the end of reset, and must be low until a clock edge after that; if reset needs "
                    "longer to act, give the design a larger reset_cycles=");
    }
  }

  // A step of the driver begins, and the clock then runs until done().
  virtual void begin(const Step& step) = 0;
  virtual bool done() { return true; }

  // For the watchdog's message: what this bus waits for, or what it last did.
  virtual std::string state() const = 0;
  virtual std::string waiting_state() const { return state(); }  // of the bus that the step is on

  // When the driver resets the design, each bus is made anew, and takes what outlasts that from the old one.
  virtual void succeed(const Bus& old) { bytes_read = old.bytes_read, bytes_written = old.bytes_written; }

  // The value of a pin.
  virtual uint64_t level() const { return 0; }

  // Seen from the design: what it took in, and what it gave out.
  uint64_t bytes_read = 0, bytes_written = 0;

 protected:
  Bench& bench;
  const std::string name;
  std::vector<const Offer*> offers;  // the ready/valid channels that the design drives
  bool is_axi = false;               // whether their valid signals must be low in reset
};

}  // namespace byoc
