// A design from power-up on: its clock, its reset, its buses and the driver's steps.
#pragma once

#include <chrono>
#include <sstream>

#include "buses.h"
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
    for (uint64_t cycle = 0; cycle < reset_cycles; ++cycle) edge(0), edge(1);
    require_quiet();
    for (auto& [port, active] : resets) port.set(!active);
    context.assertOn(true);
    require_quiet();
  }

  // Runs the clock with every bus at rest, so that a reset that the design delays has ended before
  // the driver begins. Tells whether the design stayed at rest too. If not, `bench.now` is when it stirred.
  bool idle() {
    for (uint64_t cycle = 0; cycle < idle_cycles; ++cycle) {
      edge(0);
      for (Bus* bus : clocked) {
        if (bus->stirs()) return bench.now = cycle, false;
      }
      edge(1);
    }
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
    for (; position < end; ++position, begun = false) {
      if (!begun) begin();
      while (waited_on ? !waited_on->done() : bench.now < idle_until) {
        cycle();
        if (bench.now % 128) continue;
        watch();
        if (std::chrono::steady_clock::now() >= deadline) return false;
      }
    }
    return true;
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
      bench.awake = waking_cycles;
    } else if (keyword == "folder") {
      folders.push_back(rest());
    } else if (keyword == "wave") {
      words >> tracing_from >> tracing_to;
      wave_path = rest();
    } else if (keyword == "port") {
      const uint64_t is_input = number(), bits = number(), count = number();
      ports.push_back(Port(rest(), model->port(ports.size()), bits, count));
      if ((ports.back().is_input = is_input)) ports.back().clear();
    } else if (keyword == "clock") {
      clocks.push_back(static_cast<uint8_t*>(model->port(number())));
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
      binding.name = rest();
      buses.push_back(kBusModels.at(kind)(bench, binding));
      if (buses.back()->is_clocked()) clocked.push_back(buses.back().get());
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
    // Waveforms show a clock of 10 ns, or the fastest that the design's time precision allows.
    for (int exponent = context.timeprecision(); exponent < -9; ++exponent) half_period *= 10;
  }

  // The driver's reset. What the buses had under way is dropped, and pins and buffers stay as they are.
  void reset_again() {
    for (size_t i = 0; i < buses.size(); ++i) {
      if (!buses[i]->is_clocked()) continue;
      auto& [make, bound] = plans[i];
      for (auto& [role, port] : bound.ports) {
        if (port.is_input) port.clear();
      }
      std::unique_ptr<Bus> fresh = make(bench, bound);
      fresh->succeed(*buses[i]);
      std::replace(clocked.begin(), clocked.end(), buses[i].get(), fresh.get());
      buses[i] = std::move(fresh);
    }
    context.assertOn(false);
    hold_reset();
    bench.now += reset_cycles;
    bench.awake = bench.now + waking_cycles;
  }

  void require_quiet() {
    if (!bench.strict || resets.empty()) return;
    evaluate();
    for (const Bus* bus : clocked) bus->require_quiet();
  }

  void begin() {
    Step step = steps[position % step_count];
    step.data += position / step_count * step.stride;
    if (step.action == Step::kReset) reset_again(), step.action = Step::kIdle, step.value = idle_cycles;
    begun = true;
    ++bench.steps;
    bench.progress();
    bench.waiting = step.action != Step::kIdle;
    if (step.action == Step::kIdle) {
      waited_on = nullptr;
      idle_until = bench.now + step.value;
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
    waited_on->begin(step);
  }

  void cycle() {
    if (bench.now >= tracing_from) open_wave();
    if (bench.now >= tracing_to && tracing) model->close_wave(), tracing = false;
    for (Bus* bus : clocked) bus->drive();
    edge(0);
    for (Bus* bus : clocked) bus->sample();
    edge(1);
    ++bench.now;
    settled = true;
  }

  void evaluate() {
    stuck.enter();
    model->eval();
    stuck.leave();
  }

  [[gnu::always_inline]] void edge(uint8_t level) {
    for (uint8_t* clock : clocks) *clock = level;
    context.timeInc(half_period);
    evaluate();
    if (tracing) dump_wave();
    if (!failure.empty()) throw Failure(failure);
  }

  void open_wave() {
    model->open_wave(wave_path.c_str());
    tracing = true;
    tracing_from = ~0ull;
  }
  [[gnu::noinline]] void dump_wave() {
    if (!model->wave_error) model->dump_wave();
    if (model->wave_error) throw Failure("the waveform cannot be written");
  }

  void watch() {
    const uint64_t grace = bench.provoking ? WaryReceiver::kGrace : 0;
    if (!bench.is_overdue(grace)) return;
    std::string message = bench.is_still(grace) ? "nothing has moved since cycle " + str(bench.moved)
                                                : "nothing new has moved since cycle " + str(bench.advanced);
    message += ": " + waited_on->waiting_state();
    for (const Bus* bus : clocked) {
      if (const std::string state = bus->state(); bus != waited_on && !state.empty()) message += "; " + state;
    }
    hung = true;
    throw Failure(message);
  }

  std::unique_ptr<Model> model;
  std::vector<Port> ports;
  std::vector<uint8_t*> clocks;
  std::vector<std::pair<Port, bool>> resets;
  std::vector<Bus*> clocked;
  Binding binding;
  std::vector<std::pair<BusMaker, Binding>> plans;  // of each bus
  bool random_state = false;
  uint64_t reset_cycles = 0, idle_cycles = 0, waking_cycles = 0, half_period = 5;

  const Step* steps = nullptr;
  size_t step_count = 0, position = 0, end = 0;
  Bus* waited_on = nullptr;
  uint64_t idle_until = 0;
  bool begun = false, settled = false;

  std::string wave_path;
  uint64_t tracing_from = ~0ull, tracing_to = ~0ull;
  bool tracing = false;
};

}  // namespace byoc
