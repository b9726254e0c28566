// The only part of the harness that is compiled with each design.
#include "model.h"

#include "Vtop.h"

#if VM_TRACE_FST
#include "verilated_fst_c.h"
using WaveFile = VerilatedFstC;
#elif VM_TRACE
#include "verilated_vcd_c.h"
using WaveFile = VerilatedVcdC;
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

namespace byoc {

class VerilatedDesign final : public Model {
 public:
  explicit VerilatedDesign(VerilatedContext& context) : top(&context) {}
  void eval() override { top.eval(); }
  void final() override { top.final(); }
  void* port(int index) override {
    void* const ports[] = {
#include "ports.inc"
    };
    return ports[index];
  }

#if VM_TRACE
  bool open_wave(const char* path) override {
    top.trace(&wave, 99);
    wave.open(path);
    return wave.isOpen();
  }
  void dump_wave() override { wave.dump(top.contextp()->time()); }
  void close_wave() override { wave.close(); }
#endif
#if VM_COVERAGE
  void save_coverage(const char* path) override { top.contextp()->coveragep()->write(path); }
#endif

 private:
  Vtop top;
#if VM_TRACE
  WaveFile wave;
#endif
};

Model* make_model(VerilatedContext& context) {
  context.traceEverOn(VM_TRACE);
  return new VerilatedDesign(context);
}

}  // namespace byoc
