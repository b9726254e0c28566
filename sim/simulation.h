// A design from power-up on: its clocks, its reset, its buses and the driver's steps.
#pragma once

#include <chrono>
#include <cmath>
#include <sstream>

#include "buses.h"
#include "clocks.h"
#include "model.h"
#include "stuck.h"
#include "verilated.h"

namespace byoc {

class Simulation {
 public:
  // Each line of `description` is a keyword and its arguments; byoc/rtl/buses/wiring.py writes them.
  void configure(const std::string& description) {
    std::istringstream lines(description);
    for (std::string line, keyword; std::getline(lines, line);) {
      std::istringstream words(line);
      words >> keyword;
      read_line(keyword, words);
    }
  }

  void reset() {
    clocks.start();
    for (auto& [port, active] : resets) port.set(!active);
    if (tracing_from == 0) open_wave();
    // Until reset has done its work, the design's assertions describe a state that it is not in.
    context.assertOn(!random_state);
    evaluate();
    context.assertOn(false);
    hold_reset();
  }

  void hold_reset() {
    for (auto& [port, active] : resets) port.set(active);
    evaluate();
    // A real asynchronous reset acts on its level, but Verilog's waits for an edge. A reset that comes
    // from a synchronizer may power up active and so have none. In four states it would have one, from x.
    model->renew_edges();
    for (uint64_t cycle = 0; cycle < reset_cycles; ++cycle) resting_cycle([](Bus*) {});
    require_quiet();
    for (auto& [port, active] : resets) port.set(!active);
    context.assertOn(true);
    require_quiet();
  }

  // Runs the clock with every bus at rest, so that a reset that the design delays has ended before
  // the driver begins. Tells whether the design stayed at rest too. If not, `bench.now` is when it stirred.
  bool idle() {
    for (uint64_t cycle = 0; cycle < idle_cycles; ++cycle) {
      bool stirred = false;
      resting_cycle([&](Bus* bus) { stirred |= bus->stirs(); });
      if (stirred) return bench.now = cycle, false;
    }
    for (Clock& clock : clocks) clock.cycles = 0;
    return true;
  }

  // The steps are taken in order, `passes` times over. The caller keeps them alive.
  void load(const Step* first, size_t count, size_t passes) {
    steps = first;
    step_count = count;
    position = 0;
    end = count * passes;
    begun = false;
  }

  // Tells whether the steps are finished; if not, the time is up and it can be called again.
  bool resume(std::chrono::milliseconds time) {
    const auto deadline = std::chrono::steady_clock::now() + time;
    return clocks.size() > 1 ? take_steps<true>(deadline) : take_steps<false>(deadline);
  }

  void close(const char* coverage_path) {
    if (!model) return;
    model->close_wave();
    if (coverage_path) model->save_coverage(coverage_path);
  }
  int wave_error() const { return model ? model->wave_error : 0; }
  void run_final_blocks() { model->final(); }

  Bench bench;
  StuckTimer stuck;
  VerilatedContext context;
  std::vector<std::unique_ptr<Bus>> buses;
  std::vector<std::string> folders;  // where the files that the design reads may be
  std::string printed, failure;
  bool hung = false;

 private:
  void read_line(const std::string& keyword, std::istringstream& words) {
    const auto number = [&] { uint64_t value; return words >> value, value; };
    const auto word = [&] { std::string text; return words >> text, text; };
    const auto rest = [&] { std::string text; return words.ignore(), std::getline(words, text), text; };
    if (keyword == "power") {
      words >> random_state >> bench.random_state >> bench.stalls >> bench.strict >> reset_cycles >> bench.watchdog;
      bench.provoking = bench.strict && bench.stalls;
      power_up();
    } else if (keyword == "idle") {
      words >> idle_cycles >> waking_cycles;
      clocks.wake_after(bench, waking_cycles);
    } else if (keyword == "folder") {
      folders.push_back(rest());
    } else if (keyword == "wave") {
      words >> tracing_from >> tracing_to;
      wave_path = rest();
    } else if (keyword == "port") {
      const uint64_t is_input = number(), bits = number(), count = number();
      ports.push_back(Port(rest(), model->port(ports.size()), bits, count));
      if ((ports.back().is_input = is_input)) ports.back().clear();
    } else if (keyword == "period") {  // in picoseconds
      // A design whose time precision is coarser than a nanosecond gets slower clocks.
      const double units = number() * std::pow(10, -12 - std::min(context.timeprecision(), -9));
      clocks.emplace_back(std::max<uint64_t>(std::llround(units), 2));
    } else if (keyword == "clock") {  // takes the period above it
      clocks.back().add(static_cast<uint8_t*>(model->port(number())));
    } else if (keyword == "reset") {
      const Port port = ports[number()];
      resets.push_back({port, number()});
    } else if (keyword == "tie") {
      Port port = ports[number()];
      std::vector<uint8_t> bytes(port.bytes);
      for (uint8_t& byte : bytes) byte = number();
      port.store(bytes.data());
    } else if (keyword == "role") {
      const std::string role = word();
      binding.ports[role] = ports[number()];
    } else if (keyword == "set") {
      const std::string setting = word();
      words >> binding.settings[setting];
    } else if (keyword == "bus") {  // takes the roles and settings above it
      const std::string kind = word();
      clock_of.push_back(&clocks[number()]);
      binding.name = rest();
      buses.push_back(kBusModels.at(kind)(bench, binding));
      if (buses.back()->is_clocked()) clock_of.back()->buses.push_back(buses.back().get());
      plans.push_back({kBusModels.at(kind), binding});
      binding = {};
    } else if (keyword == "share") {
      MemoryBus& memory = static_cast<MemoryBus&>(*buses[number()]);
      memory.share(static_cast<MemoryBus&>(*buses[number()]));
    }
  }

  void power_up() {
    context.threads(1);
    context.randReset(random_state ? 2 : 0);
    context.randSeed(1 + bench.random() % 0x7FFFFFFE);  // 0 would ask for a seed from the system
    model.reset(make_model(context));
    timed = model->keeps_delays();
  }

  // The driver's reset. What the buses had under way is dropped, and pins and buffers stay as they are.
  [[gnu::noinline]] void reset_again() {
    for (size_t i = 0; i < buses.size(); ++i) {
      if (!buses[i]->is_clocked()) continue;
      auto& [make, bound] = plans[i];
      for (auto& [role, port] : bound.ports) {
        if (port.is_input) port.clear();
      }
      std::unique_ptr<Bus> fresh = make(bench, bound);
      fresh->succeed(*buses[i]);
      std::replace(clock_of[i]->buses.begin(), clock_of[i]->buses.end(), buses[i].get(), fresh.get());
      buses[i] = std::move(fresh);
    }
    context.assertOn(false);
    hold_reset();
    bench.now = clocks[0].cycles;
    clocks.wake_after(bench, waking_cycles);
  }

  void require_quiet() {
    if (!bench.strict || resets.empty()) return;
    evaluate();
    for (const auto& bus : buses) bus->require_quiet();
  }

  // It is compiled twice, so that a design with one clock pays nothing for designs with several.
  template <bool kSeveralClocks>
  bool take_steps(std::chrono::steady_clock::time_point deadline) {
    for (; position < end; ++position, begun = false) {
      if (!begun) begin<kSeveralClocks>();
      while (!is_done<kSeveralClocks>()) {
        cycle<kSeveralClocks>();
        if ((kSeveralClocks ? ++rises : bench.now) % 128) continue;
        watch();
        if (std::chrono::steady_clock::now() >= deadline) return false;
      }
    }
    return true;
  }

  template <bool kSeveralClocks>
  bool is_done() {
    if (!waited_on) return step_clock->cycles >= idle_until;
    if (!kSeveralClocks) return waited_on->done();
    const OnClock on(bench, *step_clock);
    return waited_on->done();
  }

  template <bool kSeveralClocks>
  void begin() {
    stuck.leave();
    Step step = steps[position % step_count];
    if (step.stride) step.data += position / step_count * step.stride;
    if (step.action == Step::kReset) reset_again(), step.action = Step::kIdle, step.value = idle_cycles;
    begun = true;
    ++bench.steps;
    bench.progress();
    bench.waiting = step.action != Step::kIdle;
    if (step.action == Step::kIdle) {
      waited_on = nullptr;
      step_clock = step.address ? clock_of[step.bus] : bench.ended ? &clocks.slowest() : &clocks[0];
      idle_until = step_clock->cycles + step.value;
      return;
    }
    // An output may follow from an input that was set since the last edge.
    if (step.action == Step::kWrite) {
      settled = false;
    } else if (!settled) {
      evaluate();
      settled = true;
    }
    waited_on = buses[step.bus].get();
    step_clock = clock_of[step.bus];
    if (!kSeveralClocks) return waited_on->begin(step);
    const OnClock on(bench, *step_clock);
    waited_on->begin(step);
  }

  template <bool kSeveralClocks>
  [[gnu::always_inline]] void cycle() {
    if (bench.now >= tracing_from) open_wave();
    if (bench.now >= tracing_to && tracing) model->close_wave(), tracing = false;
    clocks.run_to_rise<kSeveralClocks>(bench, [](Bus* bus) { bus->drive(); }, [](Bus* bus) { bus->sample(); },
                                       [this](uint64_t time) { edge(time); });
    bench.now = clocks[0].cycles;
    settled = true;
  }

  // One cycle of the counted clock with every bus at rest. `look` takes the place of `Bus::sample`.
  template <class Look>
  void resting_cycle(Look look) {
    const auto rest = [](Bus*) {};
    const auto at = [this](uint64_t time) { edge(time); };
    if (clocks.size() == 1) return clocks.run_to_rise<false>(bench, rest, look, at);
    for (const uint64_t cycles = clocks[0].cycles; clocks[0].cycles == cycles;) {
      clocks.run_to_rise<true>(bench, rest, look, at);
    }
  }

  [[gnu::always_inline]] void edge(uint64_t time) {
    context.time(time);
    if (tracing | timed) {
      evaluate();
      if (tracing) dump_wave();
    } else {
      stuck.enter();  // Only buses run before the next evaluation, so leaving can wait for the step's end.
      model->eval();
    }
    if (!failure.empty()) throw Failure(failure);
  }

  [[gnu::noinline]] void evaluate() {
    stuck.enter();
    model->eval();
    if (timed) run_delays();
    stuck.leave();
  }

  // Under --timing, runs each delay that ends before the next edge, so that buses see settled outputs.
  [[gnu::noinline]] void run_delays() {
    while (failure.empty() && model->next_delay() < clocks.next_edge) {
      if (tracing) dump_wave();
      context.time(model->next_delay());
      model->eval();
    }
  }

  [[gnu::noinline]] void open_wave() {
    model->open_wave(wave_path.c_str());
    tracing = true;
    tracing_from = ~0ull;
  }
  [[gnu::noinline]] void dump_wave() {
    // A waveform holds one state for each time.
    if (!model->wave_error && context.time() != dumped_at) model->dump_wave();
    dumped_at = context.time();
    if (model->wave_error) throw Failure("the waveform cannot be written");
  }

  [[gnu::noinline]] void watch() {
    const uint64_t grace = bench.provoking ? WaryReceiver::kGrace : 0;
    if (!bench.is_overdue(grace)) return;
    std::string message = bench.is_still(grace) ? "nothing has moved since cycle " + str(bench.moved)
                                                : "nothing new has moved since cycle " + str(bench.advanced);
    message += ": " + (OnClock(bench, *step_clock), waited_on->waiting_state());
    for (const Clock& clock : clocks) {
      const OnClock on(bench, clock);
      for (const Bus* bus : clock.buses) {
        if (const std::string state = bus->state(); bus != waited_on && !state.empty()) message += "; " + state;
      }
    }
    hung = true;
    throw Failure(message);
  }

  std::unique_ptr<Model> model;
  std::vector<Port> ports;
  Clocks clocks;
  std::vector<Clock*> clock_of;  // for each bus
  std::vector<std::pair<Port, bool>> resets;
  Binding binding;
  std::vector<std::pair<BusMaker, Binding>> plans;  // of each bus
  bool random_state = false;
  uint64_t reset_cycles = 0, idle_cycles = 0, waking_cycles = 0, rises = 0;

  const Step* steps = nullptr;
  size_t step_count = 0, position = 0, end = 0;
  Bus* waited_on = nullptr;
  Clock* step_clock = nullptr;  // the clock that the step under way counts in
  uint64_t idle_until = 0;
  bool begun = false, settled = false;

  std::string wave_path;
  uint64_t tracing_from = ~0ull, tracing_to = ~0ull, dumped_at = ~0ull;
  bool tracing = false, timed = false;
};

}  // namespace byoc
