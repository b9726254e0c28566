// A synchronous SRAM outside the design, addressed in words.
#pragma once

#include <optional>

#include "memory.h"

namespace byoc {

class Sram final : public MemoryBus {
 public:
  Sram(Bench& bench, const Binding& b)
      : MemoryBus(bench, b),
        enable(b.port("en")),
        read_enable(b.port("re")),
        write_enable(b.port("we")),
        address(b.port("addr")),
        write_address(b.port("waddr")),
        wdata(b.port("wdata")),
        strobes(b.port("be")),
        rdata(b.port("rdata")),
        word_bytes(b["word_bytes"]),
        active_low(b["active_low"]),
        pipeline(b["latency"], {std::vector<uint8_t>(word_bytes)}),
        word(word_bytes),
        mask(word_bytes / 8 + 1) {}

  void drive() override {
    Read& read = pipeline[bench.now % pipeline.size()];
    if (read.made) rdata.store(read.word.data());
    read.made = false;
  }

  void sample() override {
    if (is_reading()) read();
    if (is_writing()) write();
  }

  // Many designs read one word over and over while they have nothing to do.
  bool stirs() override {
    const uint64_t word_read = is_reading() ? address.get() : ~0ull;
    if (!idle_read) idle_read = word_read;
    return is_writing() || word_read != *idle_read;
  }

  std::string state() const override {
    return name + " has had " + str(bytes_read / word_bytes) + " words read and " +
           str(bytes_written / word_bytes) + " written";
  }

 private:
  struct Read {
    std::vector<uint8_t> word;
    bool made = false;
  };

  uint64_t level(const Port& port) const {
    return (active_low ? ~port.get() : port.get()) & (port.bits >= 64 ? ~0ull : (1ull << port.bits) - 1);
  }
  bool asserted(const Port& port) const { return level(port); }
  bool is_enabled() const { return !enable || asserted(enable); }
  bool is_writing() const { return wdata && is_enabled() && (!write_enable || asserted(write_enable)); }
  bool is_reading() const {
    return rdata && is_enabled() && (read_enable ? asserted(read_enable) : write_address || !is_writing());
  }

  void read() {
    Read& read = pipeline[bench.now % pipeline.size()];
    const uint64_t at = address.get(), moved = bench.moved;
    const bool inside = space->read(bench, at * word_bytes, word_bytes, read.word.data());
    read.made = true;
    bytes_read += word_bytes;
    // A port with no enable reads in every cycle, whether or not the design wants the word.
    if (!enable && !read_enable) {
      if (at == previous) bench.moved = moved;
      previous = at;
    } else if (!inside && !bench.ended) {
      throw Failure(address.name + " reads word " + str(at) + ", " + space->describe(at * word_bytes));
    }
  }

  void write() {
    const Port& port = write_address ? write_address : address;
    std::fill(mask.begin(), mask.end(), 0xFF);
    if (strobes) {
      strobes.load(mask.data());
    } else if (write_enable.bits > 1) {
      const uint64_t lanes = level(write_enable);
      std::memcpy(mask.data(), &lanes, write_enable.bytes);
    }
    wdata.load(word.data());
    const uint64_t first = port.get() * word_bytes;
    const size_t refused = space->write(bench, first, word_bytes, word.data(), mask.data());
    // With no way to write part of a word, a design cannot help filling the rest of a buffer's last.
    const bool whole_words = !strobes && write_enable.bits <= 1;
    if (whole_words ? refused == 0 : refused < word_bytes) {
      throw Failure(port.name + " writes word " + str(port.get()) + ", " + space->describe(first + refused));
    }
    bytes_written += word_bytes;
  }

  Port enable, read_enable, write_enable, address, write_address, wdata, strobes, rdata;
  const size_t word_bytes;
  const bool active_low;
  std::vector<Read> pipeline;
  std::vector<uint8_t> word, mask;
  uint64_t previous = 0;
  std::optional<uint64_t> idle_read;
};

}  // namespace byoc
