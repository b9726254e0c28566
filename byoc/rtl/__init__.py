"""Run Verilog as a target: describe it with a `Design`, and drive it through a `Device`."""

from byoc.rtl.bench import run_bench
from byoc.rtl.build import Build
from byoc.rtl.buses import Apb, AxiLite, AxiMemory, Counter, Pin, Sram, Stream
from byoc.rtl.design import Design
from byoc.rtl.device import Device
from byoc.rtl.memory import Buffer
from byoc.rtl.native import SimulationError
from byoc.rtl.packing import concat
from byoc.rtl.probes import conditions, coverage, waveform
from byoc.rtl.target import RtlTarget
from byoc.rtl.toolchain import tool

__all__ = [
    "Apb",
    "AxiLite",
    "AxiMemory",
    "Buffer",
    "Build",
    "Counter",
    "Design",
    "Device",
    "Pin",
    "RtlTarget",
    "SimulationError",
    "Sram",
    "Stream",
    "concat",
    "conditions",
    "coverage",
    "run_bench",
    "tool",
    "waveform",
]
