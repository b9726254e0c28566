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

  explicit operator bool() const { return storage; }

  // The low 64 bits.
  uint64_t get() const { return scalar_bytes == 1 ? *storage : !storage ? fallback : get_wider(); }

  void set(uint64_t value) {
    if (scalar_bytes == 1) {
      *storage = value & mask;
    } else if (storage) {
      store_any(&value, bytes < 8 ? bytes : 8);
    }
  }

  void load(void* to) const { load(to, bytes); }
  void load(void* to, size_t size) const { gaps ? load_elements(to, size) : void(std::memcpy(to, storage, size)); }

  // Fewer bytes than the port has are padded with zeros.
  void store(const void* from) { store(from, bytes); }
  void store(const void* from, size_t size) {
    size * 8 == bits && !gaps ? void(std::memcpy(storage, from, size)) : store_any(from, size);
  }

  void clear() { std::memset(storage, 0, storage_bytes); }

  void remember(std::string& copy) const { copy.assign(reinterpret_cast<char*>(storage), storage_bytes); }
  bool equals(const std::string& copy) const { return !std::memcmp(copy.data(), storage, storage_bytes); }

  std::string name;
  unsigned bits = 0, bytes = 0;

 private:
  // The uncommon cases stay out of line, so that the common ones are inlined into every bus.
  [[gnu::noinline]] uint64_t get_wider() const {
    uint64_t value = 0;
    load(&value, bytes < 8 ? bytes : 8);
    return value;
  }

  [[gnu::noinline]] void load_elements(void* to, size_t size) const {
    std::memset(to, 0, size);
    for (size_t bit = 0; bit < bits && bit < size * 8; ++bit) {
      copy_bit(static_cast<uint8_t*>(to), bit, storage, stored_at(bit));
    }
  }

  [[gnu::noinline]] void store_any(const void* from, size_t size) {
    clear();
    if (gaps) {
      for (size_t bit = 0; bit < bits && bit < size * 8; ++bit) {
        copy_bit(storage, stored_at(bit), static_cast<const uint8_t*>(from), bit);
      }
      return;
    }
    std::memcpy(storage, from, size);
    // Verilated code relies on the unused high bits of an input being zero.
    if (bits % 8) storage[bytes - 1] &= (1 << bits % 8) - 1;
  }

  size_t stored_at(size_t bit) const { return bit / element_bits * stride * 8 + bit % element_bits; }
  static void copy_bit(uint8_t* to, size_t to_bit, const uint8_t* from, size_t from_bit) {
    to[to_bit / 8] |= (from[from_bit / 8] >> from_bit % 8 & 1) << to_bit % 8;
  }

  uint8_t* storage = nullptr;
  unsigned element_bits = 0, stride = 0;
  bool gaps = false;
  unsigned scalar_bytes = 0, storage_bytes = 0;
  uint64_t mask = 0, fallback = 0;
};

}  // namespace byoc
