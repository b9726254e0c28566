"""A host as RTL: the CPU's layers, compiled for RV32 and run on a core under Verilator."""

from byoc.accelerators.riscv.target import Riscv

__all__ = ["Riscv"]
