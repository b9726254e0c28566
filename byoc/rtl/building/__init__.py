"""From Verilog to a library: the toolchain, the sources, Verilator and the C++ compiler."""
