// Every kind of bus model, under the name that its Python class gives to `Binding.use`.
#pragma once

#include <memory>

#include "ahb.h"
#include "avalon.h"
#include "axi_host.h"
#include "axi_memory.h"
#include "obi.h"
#include "packed.h"
#include "pin.h"
#include "registers.h"
#include "sram.h"
#include "stream.h"
#include "wishbone.h"

namespace byoc {

template <class Kind>
std::unique_ptr<Bus> make(Bench& bench, const Binding& binding) {
  if (binding.setting("count", 1) > 1) return std::make_unique<Packed>(bench, binding, make<Kind>);
  return std::make_unique<Kind>(bench, binding);
}

inline const std::map<std::string, BusMaker> kBusModels = {
    {"ahb_host", make<AhbHost>},
    {"ahb_memory", make<AhbMemory>},
    {"apb", make<Apb>},
    {"avalon_host", make<AvalonHost>},
    {"avalon_memory", make<AvalonMemory>},
    {"axi_host", make<AxiHost>},
    {"axi_memory", make<AxiMemory>},
    {"obi_host", make<ObiHost>},
    {"obi_memory", make<ObiMemory>},
    {"pin", make<Pin>},
    {"sink", make<StreamSink>},
    {"source", make<StreamSource>},
    {"sram", make<Sram>},
    {"sram_port", make<SramPort>},
    {"wishbone_host", make<WishboneHost>},
    {"wishbone_memory", make<WishboneMemory>},
};

}  // namespace byoc
