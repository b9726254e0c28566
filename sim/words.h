// Included ahead of each design. These are short cuts through Verilator's helpers for whole 32-bit words.
// They give the same values, in forms that the C++ compiler can turn into vector instructions.
#pragma once

#include <functional>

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

// A slice of whole words that starts at any byte is one copy.
template <std::size_t kToWords, std::size_t kFromWords, class First>
[[gnu::always_inline]] inline WDataOutP VL_SEL_WWII(int to_bits, int from_bits, VlWide<kToWords>& to,
                                                    const VlWide<kFromWords>& from, First first, IData bits) {
  if (bits != 32 * kToWords || IData(first) % 8 || uint64_t{IData(first)} + bits > from_bits) {
    return VL_SEL_WWII(to_bits, from_bits, WDataOutP(to), WDataInP(from), IData(first), bits);
  }
  std::memmove(to.m_storage, reinterpret_cast<const char*>(from.m_storage) + IData(first) / 8, sizeof to);
  return to;
}

// A concatenation of whole words is two copies.
template <std::size_t kToWords, std::size_t kHighWords, std::size_t kLowWords>
[[gnu::always_inline]] inline WDataOutP VL_CONCAT_WWW(int to_bits, int high_bits, int low_bits, VlWide<kToWords>& to,
                                                      const VlWide<kHighWords>& high, const VlWide<kLowWords>& low) {
  if (kToWords != kHighWords + kLowWords || high_bits != 32 * kHighWords || low_bits != 32 * kLowWords) {
    return VL_CONCAT_WWW(to_bits, high_bits, low_bits, WDataOutP(to), WDataInP(high), WDataInP(low));
  }
  std::memcpy(to.m_storage, low.m_storage, sizeof low);
  std::memcpy(to.m_storage + kLowWords, high.m_storage, sizeof high);
  return to;
}

// A signed product that keeps the width of its factors needs no sign extension.
[[gnu::always_inline]] inline IData byoc_signed_product(int bits, IData left, IData right) {
  return bits == 32 ? left * right : VL_MULS_III(bits, left, right);
}
#define VL_MULS_III byoc_signed_product

// Verilator compares signed numbers in 64 bits, which halves a vector. A sign at the top of a word is enough.
template <template <class> class Order>
[[gnu::always_inline]] inline IData byoc_signed(int bits, IData left, IData right) {
  return Order<int32_t>()(left << (32 - bits), right << (32 - bits));
}
#define VL_LTS_III byoc_signed<std::less>
#define VL_LTES_III byoc_signed<std::less_equal>
#define VL_GTS_III byoc_signed<std::greater>
#define VL_GTES_III byoc_signed<std::greater_equal>

// byoc/rtl/building/hints.py puts this in the place of a design's `if`.
#if defined(__clang__) && __clang_major__ < 11
#define BYOC_SELDOM_IF if
#else
#define BYOC_SELDOM_IF(...) if (__builtin_expect_with_probability(!!(__VA_ARGS__), 1, 0.1))
#endif
