// Included ahead of each design. These are short cuts through Verilator's helpers for whole 32-bit words.
// They give the same values, in forms that let the C++ compiler vectorize a design's loops.
#pragma once

#include "verilated.h"

// An assignment to a slice of a wide signal. This overload is the better match wherever the signal's size
// is known. Verilator's own goes through a pointer and a signed shift, which hide the stride of a loop.
template <class First, std::size_t kWords, class Value>
[[gnu::always_inline]] inline void VL_ASSIGNSEL_WI(int all_bits, int bits, First first, VlWide<kWords>& to,
                                                   Value value) {
  if (bits == 32 && all_bits % 32 == 0 && IData(first) % 32 == 0) {
    to.m_storage[IData(first) / 32] = value;
  } else {
    VL_ASSIGNSEL_WI(all_bits, bits, int(first), WDataOutP(to), IData(value));
  }
}

// A signed product that keeps the width of its factors needs no sign extension.
[[gnu::always_inline]] inline IData byoc_signed_product(int bits, IData left, IData right) {
  return bits == 32 ? left * right : VL_MULS_III(bits, left, right);
}
#define VL_MULS_III byoc_signed_product
