"""Run Verilog as a target: describe it with a `Design`, and drive it through a `Device`."""

from byoc.rtl.bench import run_bench
from byoc.rtl.building.toolchain import tool
from byoc.rtl.buses.memories import AxiMemory, Buffer, Sram
from byoc.rtl.buses.pins import Counter, Pin
from byoc.rtl.buses.protocols import Ahb, Avalon, Obi, Wishbone
from byoc.rtl.buses.registers import Apb, Axi, AxiLite
from byoc.rtl.buses.streams import Stream
from byoc.rtl.design import Build, Design
from byoc.rtl.matmul.target import MatmulTarget
from byoc.rtl.running.device import Device
from byoc.rtl.running.native import SimulationError
from byoc.rtl.running.packing import concat
from byoc.rtl.running.probes import conditions, coverage, waveform
from byoc.rtl.target import RtlTarget

__all__ = [
    "Ahb",
    "Apb",
    "Avalon",
    "Axi",
    "AxiLite",
    "AxiMemory",
    "Buffer",
    "Build",
    "Counter",
    "Design",
    "Device",
    "MatmulTarget",
    "Obi",
    "Pin",
    "RtlTarget",
    "SimulationError",
    "Sram",
    "Stream",
    "Wishbone",
    "concat",
    "conditions",
    "coverage",
    "run_bench",
    "tool",
    "waveform",
]
