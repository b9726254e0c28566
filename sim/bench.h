// What the buses of one simulation share: time, chance, the conditions and the way to fail.
#pragma once

#include <algorithm>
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

struct Bench {
  uint64_t now = 0;       // rising edges since the driver began
  uint64_t moved = 0;     // when any data last moved
  uint64_t advanced = 0;  // when data last moved that a design in an endless loop could not move
  uint64_t awake = 0;     // the host offers nothing before this cycle, since reset may not have ended
  uint64_t packets = 0;   // the most that any one stream has been given to send
  uint32_t steps = 0;     // how many have begun
  bool waiting = false;   // the driver waits for the design, rather than for a number of cycles
  bool ended = false;     // the driver has returned, so a read outside the buffers can harm no result

  uint64_t watchdog = 0;
  double stalls = 0;       // the share of cycles in which a bus holds back
  bool strict = false;     // whether to check the rules that a design can break and still give right results
  bool provoking = false;  // strict, with stalls: buses do all that their protocols allow
  uint64_t random_state = 0;

  std::string remark;  // the first thing that was no fault, but may explain a wrong result

  void progress() { moved = advanced = now; }

  // Whether the watchdog's time ran out more than `grace` cycles ago.
  bool is_still(uint64_t grace = 0) const { return now - moved > watchdog + grace; }
  bool is_overdue(uint64_t grace = 0) const {
    constexpr uint64_t kPatience = 16;  // with a design that moves the same data over and over
    return waiting && (is_still(grace) || now - advanced > kPatience * watchdog + grace);
  }

  uint64_t random() {  // SplitMix64
    uint64_t z = random_state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
  }

  bool chance(double share) { return random() * 0x1p-64 < share; }

  // Under stalls, signals that are not valid carry noise.
  template <class... Ports>
  void scramble(Ports&... ports) {
    if (stalls) (fill_with_noise(ports), ...);
  }
  [[gnu::noinline]] void fill_with_noise(Port& port) {
    if (port.bytes <= 8) return port.set(random());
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
      if (!bench.chance(bench.stalls / (bench.stalls + kMeanLength * (1 - bench.stalls)))) return false;
      left = bench.random() % 16 ? 1 : 1 + bench.random() % 64;
    }
    --left;
    return true;
  }
  unsigned left = 0;
};

}  // namespace byoc
