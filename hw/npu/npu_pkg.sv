// Types that pass between the NPU's units. What software sees is in npu_isa_pkg.
package npu_pkg;
  import npu_isa_pkg::*;

  localparam int BEAT_BITS = 8 * BEAT_BYTES;

  typedef logic [COUNT_BITS-1:0] count_t;
  typedef logic signed [OFFSET_BITS-1:0] offset_t;
  // From 0 to the number of lanes.
  typedef logic [6:0] length_t;

  // How many commands each engine has been given, or has finished.
  typedef struct packed {
    logic [23:0] stores;
    logic [23:0] computes;
    logic [23:0] loads;
  } progress_t;

  localparam logic [1:0] PLACE_SCRATCHPAD = 2'd0;
  localparam logic [1:0] PLACE_WEIGHTS = 2'd1;
  localparam logic [1:0] PLACE_FETCH = 2'd2;

  // The chip's end of an AXI4 burst.
  typedef struct packed {
    logic [1:0] place;
    logic ends_command;
    logic [3:0] first_byte;  // within the first beat
    logic [3:0] last_byte;  // within the last beat
    count_t on_chip;  // where byte 0 of the first beat belongs; may wrap below 0
  } landing_t;

  typedef struct packed {
    logic [27:0] beat_address;
    logic [3:0] length;  // beats less one
    landing_t landing;
  } burst_t;

  // What the lanes do with one slot of their pipeline.
  typedef struct packed {
    logic biases;  // its weight row is the first of a header
    logic scales;  // its weight row is the second
    logic multiply;
    logic first;  // of an output's steps
    logic last;
    logic augend;  // the first step of an add
    logic addend;  // the second
    length_t written;  // how many lanes write their result
    count_t destination;
  } step_t;

  // Where one step reads, relative to the input buffer.
  typedef struct packed {
    offset_t row;
    offset_t column;
    length_t length;
    logic [BAND_ROWS-1:0] rows;  // which rows of the band the kernel has
  } window_t;

  function automatic length_t clip(offset_t value, length_t limit);
    if (value < 0) return '0;
    return value > offset_t'(limit) ? limit : length_t'(value);
  endfunction

  // The bytes of a beat that a burst moves.
  function automatic logic [BEAT_BYTES-1:0] strobes(logic [3:0] first_byte, logic [3:0] last_byte);
    return (16'hffff << first_byte) & (16'hffff >> (4'd15 - last_byte));
  endfunction
endpackage
