// A port of the design, seen as little-endian bytes whatever way Verilator stores it.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

namespace byoc {

class Port {
 public:
  // An optional signal that the design lacks: it reads as `fallback` and ignores writes.
  explicit Port(uint64_t fallback = 0) : fallback(fallback) {}

  // `count` is the number of elements of an unpacked array, which Verilator stores one by one.
  Port(std::string name, void* storage, unsigned element_bits, unsigned count)
      : name(std::move(name)),
        bits(element_bits * count),
        bytes((bits + 7) / 8),
        storage(static_cast<uint8_t*>(storage)),
        element_bits(element_bits),
        stride(element_bits <= 8    ? 1
               : element_bits <= 16 ? 2
                                    : (element_bits + 31) / 32 * 4),
        gaps(count > 1 && element_bits != stride * 8),
        scalar_bytes(count == 1 ? stride : 0),
        storage_bytes(stride * count),
        mask(bits >= 64 ? ~0ull : (1ull << bits) - 1) {}

  // One of `count` equal parts, of which the first is in the low bits.
  Port part(unsigned index, unsigned count) const {
    const unsigned width = bits / count, start = first_bit + index * width;
    Port part = *this;
    part.name += "[" + std::to_string(index) + "]";
    part.bits = width, part.bytes = (width + 7) / 8;
    part.mask = width >= 64 ? ~0ull : (1ull << width) - 1;
    part.scalar_bytes = 0;
    const size_t at = stored_at(start);
    const bool is_one_run = stored_at(start + width - 1) == at + width - 1;
    part.gaps = !is_one_run || at % 8 || width % 8;
    part.storage_bytes = part.bytes;
    if (part.gaps) part.first_bit = start;
    if (!part.gaps) part.storage += at / 8;
    if (part.gaps && is_one_run && at % 8 + width <= 8) part.field = storage + at / 8, part.shift = at % 8;
    return part;
  }

  explicit operator bool() const { return storage; }

  // The low 64 bits.
  [[gnu::always_inline]] uint64_t get() const {
    return scalar_bytes == 1 ? *storage : !storage ? fallback : get_wider();
  }

  // Whether any bit is set.
  bool any() const {
    if (bits <= 64) return get();
    std::string copy;
    return remember(copy), copy.find_first_not_of('\0') != copy.npos;
  }

  [[gnu::always_inline]] void set(uint64_t value) {
    if (scalar_bytes == 1) {
      *storage = value & mask;
    } else if (storage) {
      set_wider(value);
    }
  }

  void load(void* to) const { load(to, bytes); }
  void load(void* to, size_t size) const { gaps ? load_elements(to, size) : copy(to, storage, size); }

  // Fewer bytes than the port has are padded with zeros.
  void store(const void* from) { store(from, bytes); }
  void store(const void* from, size_t size) {
    size * 8 == bits && !gaps ? copy(storage, from, size) : store_any(from, size);
  }

  void clear() { gaps ? store_any(nullptr, 0) : void(std::memset(storage, 0, storage_bytes)); }

  void remember(std::string& copy) const { copy.resize(bytes), load(copy.data()); }
  bool equals(const std::string& copy) const {
    if (!gaps) return bytes == 1 ? uint8_t(copy[0]) == *storage : !std::memcmp(copy.data(), storage, bytes);
    std::string now;
    return remember(now), now == copy;
  }

  std::string name;
  unsigned bits = 0, bytes = 0;
  bool is_input = false;

 private:
  // A call of memcpy would cost more than all else that a 32-bit bus does with its word.
  static void copy(void* to, const void* from, size_t size) {
    size == 4 ? std::memcpy(to, from, 4) : std::memcpy(to, from, size);
  }

  // The uncommon cases stay out of line, so that the common ones are inlined into every bus.
  [[gnu::noinline]] uint64_t get_wider() const {
    if (field) return *field >> shift & mask;
    uint64_t value = 0;
    load(&value, bytes < 8 ? bytes : 8);
    return value;
  }

  [[gnu::noinline]] void set_wider(uint64_t value) {
    field ? void(*field = (*field & ~(mask << shift)) | (value & mask) << shift) : store(&value, bytes < 8 ? bytes : 8);
  }

  [[gnu::noinline]] void load_elements(void* to, size_t size) const {
    if (field) return void(*static_cast<uint8_t*>(to) = get_wider());
    std::memset(to, 0, size);
    for (size_t bit = 0; bit < bits && bit < size * 8; ++bit) {
      put_bit(static_cast<uint8_t*>(to), bit, bit_of(storage, stored_at(first_bit + bit)));
    }
  }

  [[gnu::noinline]] void store_any(const void* from, size_t size) {
    if (gaps) {
      for (size_t bit = 0; bit < bits; ++bit) {
        put_bit(storage, stored_at(first_bit + bit), bit < size * 8 && bit_of(static_cast<const uint8_t*>(from), bit));
      }
      return;
    }
    clear();
    std::memcpy(storage, from, size);
    // Verilated code relies on the unused high bits of an input being zero.
    if (bits % 8) storage[bytes - 1] &= (1 << bits % 8) - 1;
  }

  size_t stored_at(size_t bit) const { return bit / element_bits * stride * 8 + bit % element_bits; }
  static bool bit_of(const uint8_t* from, size_t bit) { return from[bit / 8] >> bit % 8 & 1; }
  static void put_bit(uint8_t* to, size_t bit, bool value) {
    to[bit / 8] = (to[bit / 8] & ~(1 << bit % 8)) | value << bit % 8;
  }

  uint8_t* storage = nullptr;
  unsigned element_bits = 0, stride = 0;
  bool gaps = false;         // whether its bits must be moved one by one, from `first_bit` of the storage on
  uint8_t* field = nullptr;  // the byte that holds all of a narrow part, from bit `shift` up
  unsigned first_bit = 0, shift = 0;
  unsigned scalar_bytes = 0, storage_bytes = 0;
  uint64_t mask = 0, fallback = 0;
};

}  // namespace byoc
