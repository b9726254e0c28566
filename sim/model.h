// What the harness knows of a Verilated design. model.cpp fills it in, once for each design.
#pragma once

#include <cstdint>

class VerilatedContext;

namespace byoc {

class Model {
 public:
  virtual ~Model() = default;
  virtual void eval() = 0;
  virtual void final() = 0;
  // Where a port's value is stored. Ports are numbered as in Python's `Build.ports`.
  virtual void* port(int index) = 0;
  // At the next evaluation, each signal that a process waits on seems to have just taken its value.
  virtual void renew_edges() = 0;
  // Whether the design has delays and was built with --timing, and then the time at which the next one ends.
  virtual bool keeps_delays() const = 0;
  virtual uint64_t next_delay() = 0;

  // These do nothing in a build without waveforms or coverage.
  virtual void open_wave(const char*) {}
  virtual void dump_wave() {}
  virtual void close_wave() {}
  virtual void save_coverage(const char*) {}

  int wave_error = 0;  // an `errno`, once the waveform could not be written
};

Model* make_model(VerilatedContext& context);

}  // namespace byoc
