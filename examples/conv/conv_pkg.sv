package conv_pkg;
  // One tile's work. A word is DEPTH input channels of one pixel; steps and lengths count words.
  typedef struct packed {
    logic signed [7:0] weight_zero_point;
    logic [7:0]        rows;         // of the output
    logic [7:0]        columns;
    logic [1:0]        kernel_rows;
    logic [15:0]       run;          // the words under one row of the kernel
    logic [15:0]       line;         // from one row of the patch to the next
    logic [15:0]       column_step;  // from one output's window to the next's
    logic [15:0]       row_step;
  } job_t;
endpackage
