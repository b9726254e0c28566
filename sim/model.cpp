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

#define OWN_LOOP (VERILATOR_VERSION_INTEGER == 5052000)

namespace byoc {

class VerilatedDesign final : public Model {
 public:
  explicit VerilatedDesign(VerilatedContext& context) : top(&context) {}
  void eval() override {
#if OWN_LOOP
    // For a small design, most of this release's eval() is virtual calls to empty regions, a lock
    // for collecting garbage and a queue between threads. This is its loop without them, which makes
    // MobileNet on vadd 1.8 times as fast at 4 lanes and 1.4 times at 32. A test fails if Verilator's
    // own loop changes. That one still runs first, to initialize, and now and then, for the garbage.
    if (evaluations++ % 1024) return settle();
#endif
    top.eval();
  }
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
#if OWN_LOOP
  void settle() {
#if VM_TRACE
    top.evalBegin();  // tells the waveform that signals may have changed
#endif
    top.evalSample();
    converge([&](bool first) { return top.evalIco(first); });
    converge([&](bool) { return top.evalAct() || top.evalInact() || top.evalNba() || top.evalObs() || top.evalReact(); });
    top.evalPostponed();
  }

  template <class Region>
  static void converge(Region run) {
    for (unsigned round = 0; run(round == 0); ++round) {
      if (round == 10000) vl_fatal("", 0, "", "the logic does not settle; it has a combinational loop");
    }
  }

  unsigned evaluations = 0;
#endif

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
