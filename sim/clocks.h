// A design's clocks: when each one next rises and falls, and how its buses come to count in its cycles.
#pragma once

#include <utility>

#include "bus.h"

namespace byoc {

// The clock ports that have one period, and so move together. Times are in the design's time precision.
struct Clock {
  explicit Clock(uint64_t period) : period(period), rises_at(period) {}

  void add(uint8_t* port) {
    ports.push_back(port);
    only_port = ports.size() == 1 ? port : nullptr;
  }
  void set(uint8_t level) {
    if (only_port) return void(*only_port = level);
    for (uint8_t* port : ports) *port = level;
  }
  uint64_t falls_at() const { return rises_at - period / 2; }

  uint64_t period, rises_at;
  uint64_t cycles = 0;  // rising edges since the driver began
  uint64_t awake = 0;   // `Bench::awake` in its own cycles
  std::vector<uint8_t*> ports;
  uint8_t* only_port = nullptr;  // the usual case, which a loop would slow
  std::vector<Bus*> buses;  // those that need a call in each cycle
};

// While this lives, the bench counts in the cycles of one clock, so a bus model need not know that there
// are others. The watchdog's marks move with `now`, and so stay the same number of counted cycles ago.
class OnClock {
 public:
  OnClock(Bench& bench, const Clock& clock) : bench(bench), shift(clock.cycles - bench.now), awake(bench.awake) {
    move(shift);
    bench.awake = clock.awake;
  }
  ~OnClock() {
    move(-shift);
    bench.awake = awake;
  }

 private:
  void move(uint64_t by) { bench.now += by, bench.moved += by, bench.advanced += by; }

  Bench& bench;
  const uint64_t shift, awake;
};

// The first clock is the one whose cycles are counted.
class Clocks : public std::vector<Clock> {
 public:
  void start() { next_edge = first_edge_after_rise(0); }

  Clock& slowest() {
    return *std::max_element(begin(), end(), [](const Clock& a, const Clock& b) { return a.period < b.period; });
  }

  // The host offers nothing on any bus until this many counted cycles have passed.
  void wake_after(Bench& bench, uint64_t cycles) {
    for (Clock& clock : *this) clock.awake = clock.cycles + (cycles * front().period + clock.period - 1) / clock.period;
    bench.awake = front().awake;
  }

  // Runs up to and through the next rising edge of any clock. The buses of the clocks that rise then have
  // their whole turn here, so that no step of the driver begins between a bus's `drive` and its `sample`.
  // `evaluate` is called with the time of each edge.
  template <bool kSeveral, class Drive, class Sample, class Evaluate>
  [[gnu::always_inline]] void run_to_rise(Bench& bench, Drive drive, Sample sample, Evaluate evaluate) {
    if (!kSeveral) {
      // Any store to a port could change the members, for all that the compiler knows, so they are read once.
      Clock& clock = front();
      const uint64_t fall = next_edge, rise = fall + clock.period / 2, next_fall = fall + clock.period;
      for (Bus* bus : clock.buses) drive(bus);
      clock.set(0);
      next_edge = rise;
      evaluate(fall);
      for (Bus* bus : clock.buses) sample(bus);
      clock.set(1);
      next_edge = next_fall;
      evaluate(rise);
      ++clock.cycles;
      return;
    }
    const uint64_t rise = next_rise();
    for_buses_at(rise, bench, drive);
    do {
      fall(next_edge);
      evaluate(std::exchange(next_edge, first_edge_after(next_edge)));
    } while (next_edge < rise);
    for_buses_at(rise, bench, sample);
    fall(rise);
    for (Clock& clock : *this) {
      if (clock.rises_at == rise) clock.set(1), clock.rises_at += clock.period, ++clock.cycles;
    }
    next_edge = first_edge_after_rise(rise);
    evaluate(rise);
  }

  uint64_t next_edge = 0;  // when `run_to_rise` next evaluates the design

 private:
  template <class Call>
  void for_buses_at(uint64_t rise, Bench& bench, Call call) {
    for (Clock& clock : *this) {
      if (clock.rises_at != rise) continue;
      const OnClock on(bench, clock);
      for (Bus* bus : clock.buses) call(bus);
    }
  }

  uint64_t next_rise() const {
    uint64_t time = ~0ull;
    for (const Clock& clock : *this) time = std::min(time, clock.rises_at);
    return time;
  }

  uint64_t first_edge_after(uint64_t time) const {
    uint64_t next = next_rise();
    for (const Clock& clock : *this) {
      if (clock.falls_at() > time) next = std::min(next, clock.falls_at());
    }
    return next;
  }

  // The buses' signals reach the design with the next fall or, if a clock rises first, halfway to that.
  uint64_t first_edge_after_rise(uint64_t time) const {
    const uint64_t next = first_edge_after(time);
    return next < next_rise() ? next : (time + next) / 2;
  }

  void fall(uint64_t time) {
    for (Clock& clock : *this) {
      if (clock.falls_at() <= time) clock.set(0);
    }
  }
};

}  // namespace byoc
