// What the harness knows of a Verilated design. model.cpp fills it in, once for each design.
#pragma once

class VerilatedContext;

namespace byoc {

class Model {
 public:
  virtual ~Model() = default;
  virtual void eval() = 0;
  virtual void final() = 0;
  // Where a port's value is stored. Ports are numbered as in Python's `Build.ports`.
  virtual void* port(int index) = 0;

  // These do nothing in a build without waveforms or coverage.
  virtual bool open_wave(const char*) { return false; }
  virtual void dump_wave() {}
  virtual void close_wave() {}
  virtual void save_coverage(const char*) {}
};

Model* make_model(VerilatedContext& context);

}  // namespace byoc
