package types_pkg;
  typedef struct packed {
    logic [2:0] index;
    logic [7:0] value;
  } request_t;
endpackage
