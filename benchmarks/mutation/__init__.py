"""How many faults in Verilog `byoc check` catches, of those that a whole real network exposes."""
