"""The CPU back end: LLVM code for every node that no accelerator takes."""

from byoc.cpu.target import Cpu

__all__ = ["Cpu"]
