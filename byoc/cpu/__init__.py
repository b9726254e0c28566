"""The CPU back end: LLVM code for every node that no accelerator takes."""

from byoc.cpu.exporting import export
from byoc.cpu.target import Cpu
from byoc.cpu.tuning import tune

__all__ = ["Cpu", "export", "tune"]
