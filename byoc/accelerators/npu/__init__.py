"""A vector-lane NPU that runs whole quantized networks. Its Verilog is in hw/npu."""

from byoc.accelerators.npu.codegen import Executable
from byoc.accelerators.npu.isa import disassemble
from byoc.accelerators.npu.target import Npu

__all__ = ["Executable", "Npu", "disassemble"]
