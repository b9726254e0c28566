// The C interface that byoc/rtl/running/native.py calls, and the hooks that hooks.h promises Verilator.
// It is compiled once and linked with every design.
#include <cstdarg>
#include <utility>

#include "simulation.h"

using byoc::Failure;
using byoc::Simulation;

namespace {

enum Status { kDone, kPaused, kFailed, kHung };

thread_local Simulation* current = nullptr;

void enter(Simulation* simulation) {
  current = simulation;
  Verilated::threadContextp(&simulation->context);
}

template <class Work>
int guarded(Simulation* simulation, Work work) {
  enter(simulation);
  simulation->stuck.thread = pthread_self();
  if (sigsetjmp(simulation->stuck.escape, 0)) {
    simulation->failure = "one evaluation has not ended after " + std::to_string(byoc::StuckTimer::kSeconds) +
                          " seconds; look for a loop that never ends, such as one whose counter is too narrow";
  } else {
    try {
      const bool finished = work();
      simulation->stuck.leave();
      if (simulation->failure.empty()) return finished ? kDone : kPaused;
    } catch (const std::exception& error) {
      if (simulation->failure.empty()) simulation->failure = error.what();
    }
  }
  simulation->stuck.leave();
  return simulation->hung ? kHung : kFailed;
}

// The first failure is the cause. The evaluation under way is left to end, so that a waveform shows it.
void fail(const char* file, int line, const std::string& what) {
  if (!current->failure.empty()) return;
  current->failure = (line ? file + (":" + std::to_string(line)) + ": " : "") + what;
}

// Verilator prints the text of $fatal, $error or an assertion just before it calls vl_stop.
std::string take_error_text() {
  std::string& printed = current->printed;
  const size_t marker = printed.rfind("] %"), text = printed.find("Assertion failed", marker);
  if (text == std::string::npos) return "$stop";
  const bool fatal = printed.compare(marker, 8, "] %Fatal") == 0;
  const std::string rest = printed.substr(text + 16, printed.find_last_not_of('\n') - text - 15);
  printed.erase(printed.rfind('[', marker));
  return (fatal ? "$fatal" : "assertion failed") + rest;
}

}  // namespace

int byoc_printf(const char* format, ...) {
  va_list arguments, again;
  va_start(arguments, format);
  va_copy(again, arguments);
  std::string text(vsnprintf(nullptr, 0, format, arguments), '\0');
  vsnprintf(text.data(), text.size() + 1, format, again);
  va_end(again);
  va_end(arguments);
  current->printed += text;
  return text.size();
}

void vl_finish(const char* file, int line, const char*) { fail(file, line, "$finish"); }
void vl_stop(const char* file, int line, const char*) { fail(file, line, take_error_text()); }

void vl_fatal(const char* file, int line, const char*, const char* message) {
  fail(file, line, message);
  throw Failure(current->failure);  // its callers do not expect it to return
}

void vl_warn(const char* file, int line, const char*, const char* message) {
  if (std::strstr(message, "$readmem file not found")) {
    fail(file, 0, std::string("$readmem cannot find ") + file + " in the design's folders");
  } else {
    byoc_printf("%%Warning: %s:%d: %s\n", file, line, message);
  }
}

extern "C" {

// The linker sends the runtime's fopen here, so that $readmemh finds a file beside the Verilog.
FILE* __real_fopen(const char* path, const char* mode);
FILE* __wrap_fopen(const char* path, const char* mode) {
  FILE* file = nullptr;
  if (path[0] != '/' && mode[0] == 'r') {
    for (const std::string& folder : current->folders) {
      if (!file) file = __real_fopen((folder + "/" + path).c_str(), mode);
    }
  }
  if (!file) file = __real_fopen(path, mode);
  // Editors on Windows may begin a text with a byte-order mark.
  char mark[4] = {};
  if (file && !std::strcmp(mode, "r") && !(fread(mark, 1, 3, file) && !std::strcmp(mark, "\xEF\xBB\xBF"))) rewind(file);
  if (!std::strncmp(mark, "\xFF\xFE", 2) || !std::strncmp(mark, "\xFE\xFF", 2)) {
    fail(path, 0, path + std::string(" is UTF-16, which Verilator cannot read; save it as UTF-8 text"));
  }
  return file;
}

Simulation* byoc_create() { return new Simulation; }

// Gives kPaused if the design began to work by itself.
int byoc_start(Simulation* simulation, const char* description) {
  return guarded(simulation, [&] {
    simulation->configure(description);
    simulation->reset();
    return simulation->idle();
  });
}

int byoc_resume(Simulation* simulation, int milliseconds) {
  return guarded(simulation, [&] { return simulation->resume(std::chrono::milliseconds(milliseconds)); });
}

int byoc_run(Simulation* simulation, const byoc::Step* steps, size_t count, size_t passes, int milliseconds) {
  simulation->load(steps, count, passes);
  return byoc_resume(simulation, milliseconds);
}

void byoc_end_driver(Simulation* simulation) { simulation->bench.ended = true; }

int byoc_final(Simulation* simulation) {
  return guarded(simulation, [&] { return simulation->run_final_blocks(), true; });
}

// Gives the `errno` that kept the waveform from being written, or 0.
int byoc_destroy(Simulation* simulation, const char* coverage_path) {
  guarded(simulation, [&] { return simulation->close(coverage_path), true; });
  const int error = simulation->wave_error();
  delete simulation;
  return error;
}

uint64_t byoc_cycles(Simulation* simulation) { return simulation->bench.now; }
uint64_t byoc_last_progress(Simulation* simulation) { return simulation->bench.advanced; }
const char* byoc_failure(Simulation* simulation) { return simulation->failure.c_str(); }

// Three numbers for each bus, as `BusTotals` in byoc/rtl/running/native.py.
void byoc_tally(Simulation* simulation, uint64_t* to) {
  for (const auto& bus : simulation->buses) {
    for (uint64_t number : {bus->bytes_read, bus->bytes_written, bus->level()}) *to++ = number;
  }
}

// What the design has printed since the last call, or null.
const char* byoc_printed(Simulation* simulation) {
  thread_local std::string text;
  text.clear();
  text.swap(simulation->printed);
  return text.empty() ? nullptr : text.c_str();
}

// The bench's remark since the last call, which is empty if there is none.
const char* byoc_remark(Simulation* simulation) {
  thread_local std::string text;
  text = std::exchange(simulation->bench.remark, "");
  return text.c_str();
}

void byoc_map(Simulation* simulation, int bus, const char* name, uint64_t address, uint8_t* data, uint64_t size,
              int writable) {
  static_cast<byoc::MemoryBus&>(*simulation->buses[bus]).space->map({name, address, size, data, writable != 0});
}

void byoc_unmap(Simulation* simulation, int bus, uint64_t address) {
  static_cast<byoc::MemoryBus&>(*simulation->buses[bus]).space->unmap(address);
}

void byoc_retire(Simulation* simulation, int bus, uint64_t address) {
  static_cast<byoc::MemoryBus&>(*simulation->buses[bus]).space->retire(address);
}
}
