../common files/types_pkg.sv
