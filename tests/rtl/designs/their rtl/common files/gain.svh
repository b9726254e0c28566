`define GAIN 2
