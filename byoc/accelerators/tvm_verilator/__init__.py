"""`tvm-verilator`: a library that was written for TVM's Verilator back end, run as it is."""

from byoc.accelerators.tvm_verilator.target import TvmVerilator

__all__ = ["TvmVerilator"]
