// Several ports of one protocol whose signals are packed into vectors, with port 0 in the low bits.
#pragma once

#include "memory.h"

namespace byoc {

using BusMaker = std::unique_ptr<Bus> (*)(Bench&, const Binding&);

// Masters all reach one memory. Of slaves, a step names the one that it is for in its `period`.
class Packed final : public MemoryBus {
 public:
  Packed(Bench& bench, const Binding& binding, BusMaker make) : MemoryBus(bench, binding) {
    const unsigned count = binding["count"];
    for (unsigned index = 0; index < count; ++index) {
      Binding part = binding;
      part.name += "[" + str(index) + "]";
      part.settings["count"] = 1;
      for (auto& [role, port] : part.ports) port = port.part(index, count);
      parts.push_back(make(bench, part));
      if (auto* memory = dynamic_cast<MemoryBus*>(parts.back().get())) memories.push_back(memory);
    }
    if (memories.empty()) return;
    for (size_t index = 1; index < count; ++index) memories[index]->share(*memories[0]);
    adopt(*memories[0]);
  }

  void share(MemoryBus& owner) override {
    for (MemoryBus* memory : memories) memory->share(owner);
    adopt(owner);
  }
  void succeed(const Bus& old) override {
    MemoryBus::succeed(old);
    for (size_t i = 0; i < parts.size(); ++i) parts[i]->succeed(*static_cast<const Packed&>(old).parts[i]);
  }

  void drive() override {
    for (const auto& part : parts) part->drive();
  }
  void sample() override {
    bytes_read = bytes_written = 0;
    for (const auto& part : parts) {
      part->sample();
      bytes_read += part->bytes_read, bytes_written += part->bytes_written;
    }
  }
  bool stirs() override {
    return std::any_of(parts.begin(), parts.end(), [](const auto& part) { return part->stirs(); });
  }
  void require_quiet() const override {
    for (const auto& part : parts) part->require_quiet();
  }

  void begin(const Step& step) override {
    if (step.action == Step::kFinish) {
      for (const auto& part : parts) part->begin(step);
    } else {
      parts[active = step.period]->begin(step);
    }
  }
  bool done() override { return parts[active]->done(); }

  std::string state() const override {
    std::string text;
    for (const auto& part : parts) {
      if (const std::string state = part->state(); !state.empty()) text += (text.empty() ? "" : "; ") + state;
    }
    return text;
  }

 private:
  std::vector<std::unique_ptr<Bus>> parts;
  std::vector<MemoryBus*> memories;
  size_t active = 0;
};

}  // namespace byoc
