// The only part of the harness that is compiled with each design.
#include "model.h"

#include <unistd.h>

#include <cerrno>

#include "Vtop.h"
#include "Vtop___024root.h"

#if VM_TRACE_FST
#include "verilated_fst_c.h"
#elif VM_TRACE
#include "verilated_vcd_c.h"
#endif
#if VM_COVERAGE
#include "verilated_cov.h"
#endif

#define OWN_LOOP (VERILATOR_VERSION_INTEGER == 5052000 && !VM_TIMING)

namespace byoc {

#if VM_TRACE && !VM_TRACE_FST
// Verilator would end the process when a write fails.
struct VcdFile final : VerilatedVcdFile {
  explicit VcdFile(int& error) : error(error) {}
  ssize_t write(const char* bytes, ssize_t size) override {
    const ssize_t written = VerilatedVcdFile::write(bytes, size);
    if (written >= 0 || errno == EAGAIN || errno == EINTR) return written;
    error = errno;
    return size;
  }
  int& error;
};
#endif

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
  void renew_edges() override {
    // Verilator finds an edge by comparing a signal with its value at the last evaluation.
    for (CData* previous : std::initializer_list<CData*>{
#include "edges.inc"
         }) {
      *previous ^= 1;
    }
  }
  bool keeps_delays() const override { return VM_TIMING; }
  uint64_t next_delay() override { return top.eventsPending() ? top.nextTimeSlot() : ~0ull; }

#if VM_TRACE
  void open_wave(const char* path) override {
    top.trace(&wave, 99);
    writing([&] { wave.open(path); });
    if (const int error = errno; access(path, W_OK)) wave_error = error ? error : errno;
  }
  void dump_wave() override { writing([&] { wave.dump(top.contextp()->time()); }); }
  void close_wave() override { writing([&] { wave.close(); }); }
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

  // The writer of FST ignores a write that fails, which leaves `errno` as the only sign.
  template <class Work>
  void writing(Work work) {
    errno = 0;
    work();
    if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG || errno == EIO) wave_error = errno;
  }

  Vtop top;
#if VM_TRACE_FST
  VerilatedFstC wave;
#elif VM_TRACE
  VcdFile file{wave_error};
  VerilatedVcdC wave{&file};
#endif
};

Model* make_model(VerilatedContext& context) {
  context.traceEverOn(VM_TRACE);
  return new VerilatedDesign(context);
}

}  // namespace byoc
