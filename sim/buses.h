// Every kind of bus model, under the name that its Python class gives to `Binding.use`.
#pragma once

#include <memory>

#include "axi_memory.h"
#include "pin.h"
#include "registers.h"
#include "sram.h"
#include "stream.h"

namespace byoc {

template <class Kind>
std::unique_ptr<Bus> make(Bench& bench, const Binding& binding) {
  return std::make_unique<Kind>(bench, binding);
}

inline const std::map<std::string, std::unique_ptr<Bus> (*)(Bench&, const Binding&)> kBusModels = {
    {"apb", make<Apb>},
    {"axi_lite", make<AxiLite>},
    {"axi_memory", make<AxiMemory>},
    {"pin", make<Pin>},
    {"sink", make<StreamSink>},
    {"source", make<StreamSource>},
    {"sram", make<Sram>},
    {"sram_port", make<SramPort>},
};

}  // namespace byoc
