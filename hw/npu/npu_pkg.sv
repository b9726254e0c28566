// Types that pass between the NPU's units. What software sees is in npu_isa_pkg.
package npu_pkg;
  import npu_isa_pkg::*;

  localparam int BEAT_BITS = 8 * BEAT_BYTES;

  typedef logic [31:0] word_t;
  typedef logic [COUNT_BITS-1:0] count_t;
  typedef logic signed [OFFSET_BITS-1:0] offset_t;
  // From 0 to the number of lanes.
  typedef logic [6:0] length_t;

  // How many commands each engine has been given, or has finished.
  typedef struct packed {
    logic [PROGRESS_BITS-1:0] stores;
    logic [PROGRESS_BITS-1:0] computes;
    logic [PROGRESS_BITS-1:0] loads;
  } progress_t;

  // Besides the places that a transfer can name, a burst may bring commands.
  localparam logic [1:0] PLACE_FETCH = 2'd3;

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
    logic weights;  // it reads a row of the weight memory
    logic entries;  // the row holds eight entries of a table
    logic biases;  // or a group's biases
    logic scales;  // or its headers
    logic fill;  // its operands go to the weight memory
    logic factor;  // its operands are the next steps' weights
    logic ones;  // its weights are all 1
    logic multiply;
    logic second;  // its operands are the second of a pair
    logic first;  // of an output's steps
    logic last;
    logic shift;  // it starts on the next byte of wide weights
    logic augend;  // its sum is the first term of a pair's formula
    logic addend;  // or the second
    length_t written;  // how many lanes write their result
    count_t destination;  // in bytes; for `entries` and `fill`, in eights of bytes
  } step_t;

  // Where one step reads, relative to the input buffer. A second operand's row is an address.
  typedef struct packed {
    offset_t row;
    offset_t column;
    length_t length;
    logic [BAND_ROWS-1:0] rows;  // which rows of the band the kernel has
    logic second;
    logic shared;  // the lanes share the bytes, instead of taking one each
    logic drop_negative;
    logic drop_positive;
  } window_t;

  // The most teams that the lanes can form is 2**this: each takes 8 bytes of one scratchpad word.
  function automatic int most_splits(int lanes);
    return lanes > BEAT_BYTES ? $clog2(lanes / MACS_PER_LANE) : 1;
  endfunction

  function automatic length_t clip(offset_t value, length_t limit);
    if (value < 0) return '0;
    return value > offset_t'(limit) ? limit : length_t'(value);
  endfunction

  // Each of four bits fills a byte.
  function automatic word_t byte_mask(logic [3:0] bits);
    return {{8{bits[3]}}, {8{bits[2]}}, {8{bits[1]}}, {8{bits[0]}}};
  endfunction

  // The bytes of a beat that a burst moves.
  function automatic logic [BEAT_BYTES-1:0] strobes(logic [3:0] first_byte, logic [3:0] last_byte);
    return (16'hffff << first_byte) & (16'hffff >> (4'd15 - last_byte));
  endfunction
endpackage
