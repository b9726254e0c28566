// A single port that the driver sets, reads or waits on.
#pragma once

#include "bus.h"

namespace byoc {

class Pin final : public Bus {
 public:
  Pin(Bench& bench, const Binding& binding)
      : Bus(bench, binding), port(binding.port("pin")), data_bytes(binding["data_bytes"]) {}

  bool is_clocked() const override { return false; }

  void begin(const Step& next) override {
    step = next;
    if (step.action == Step::kWrite) {
      port.store(step.data, step.size);
      bytes_read += data_bytes;
    } else if (step.action == Step::kRead) {
      port.load(step.data, step.size);
      bytes_written += data_bytes;
    }
  }

  bool done() override {
    if (waiting()) return false;
    step.action = Step::kIdle;
    return true;
  }

  uint64_t level() const override { return port.get(); }

  std::string state() const override {
    if (!waiting()) return "";
    return name + " waits for " + port.name + " to be " + str(step.value) + ", and it is " + str(port.get());
  }

 private:
  bool waiting() const { return step.action == Step::kWait && (port.get() & step.mask) != step.value; }

  Port port;
  const unsigned data_bytes;
  Step step{};
};

}  // namespace byoc
