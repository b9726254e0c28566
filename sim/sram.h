// A synchronous SRAM outside the design, addressed in words. One that HLS asks for may have two ports.
#pragma once

#include <optional>

#include "memory.h"

namespace byoc {

class Sram final : public MemoryBus {
 public:
  Sram(Bench& bench, const Binding& b) : MemoryBus(bench, b), word_bytes(b["word_bytes"]), word(word_bytes) {
    ports.emplace_back(b, "");
    if (b.port("addr1")) ports.emplace_back(b, "1");
  }

  void drive() override {
    for (Signals& port : ports) {
      Read& read = port.pipeline[bench.now % port.pipeline.size()];
      if (read.made) port.rdata.store(read.word.data());
      read.made = false;
    }
  }

  // A read gives what the word held before this cycle's writes.
  void sample() override {
    for (Signals& port : ports) {
      if (port.is_reading()) read(port);
    }
    for (Signals& port : ports) {
      if (port.is_writing()) write(port);
    }
  }

  // Many designs read one word over and over while they have nothing to do.
  bool stirs() override {
    return std::any_of(ports.begin(), ports.end(), [](Signals& port) {
      const uint64_t word_read = port.is_reading() ? port.address.get() : ~0ull;
      if (!port.idle_read) port.idle_read = word_read;
      return port.is_writing() || word_read != *port.idle_read;
    });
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

  // One port of the SRAM.
  struct Signals {
    Signals(const Binding& b, const std::string& number)
        : enable(b.port("en" + number)),
          read_enable(b.port("re" + number)),
          write_enable(b.port("we" + number)),
          address(b.port("addr" + number)),
          write_address(b.port("waddr" + number)),
          wdata(b.port("wdata" + number)),
          strobes(b.port("be" + number)),
          rdata(b.port("rdata" + number)),
          active_low(b["active_low"]),
          pipeline(b["latency"], {std::vector<uint8_t>(b["word_bytes"])}) {}

    uint64_t level(const Port& port) const {
      return (active_low ? ~port.get() : port.get()) & (port.bits >= 64 ? ~0ull : (1ull << port.bits) - 1);
    }
    bool is_enabled() const { return !enable || level(enable); }
    bool is_writing() const { return wdata && is_enabled() && (!write_enable || level(write_enable)); }
    bool is_reading() const {
      return rdata && is_enabled() && (read_enable ? level(read_enable) : write_address || !is_writing());
    }

    Port enable, read_enable, write_enable, address, write_address, wdata, strobes, rdata;
    bool active_low;
    std::vector<Read> pipeline;
    uint64_t previous = 0;  // the word last read
    std::optional<uint64_t> idle_read;
  };

  void read(Signals& port) {
    Read& read = port.pipeline[bench.now % port.pipeline.size()];
    const uint64_t at = port.address.get(), moved = bench.moved;
    const bool inside = space->read(bench, at * word_bytes, word_bytes, read.word.data());
    read.made = true;
    bytes_read += word_bytes;
    // A port with no enable reads in every cycle, whether or not the design wants the word.
    if (!port.enable && !port.read_enable) {
      if (at == port.previous) bench.moved = moved;
      port.previous = at;
    } else if (!inside) {
      read_stray(port, read);
    }
  }

  // A pipelined loop reads past the end of its array and drops the value. One that uses it must not pass by luck.
  [[gnu::noinline]] void read_stray(const Signals& port, Read& read) {
    for (uint8_t& byte : read.word) byte = bench.random();
    if (!bench.remark.empty()) return;
    const uint64_t at = port.address.get();
    bench.remark =
        port.address.name + " read word " + str(at) + ", " + space->describe(at * word_bytes) + ", and got noise";
  }

  void write(Signals& port) {
    const Port& address = port.write_address ? port.write_address : port.address;
    std::fill(mask.begin(), mask.end(), 0xFF);
    if (port.strobes) {
      port.strobes.load(mask.data());
    } else if (port.write_enable.bits > 1) {
      const uint64_t lanes = port.level(port.write_enable);
      std::memcpy(mask.data(), &lanes, port.write_enable.bytes);
    }
    port.wdata.load(word.data());
    const uint64_t first = address.get() * word_bytes;
    const size_t refused = space->write(bench, first, word_bytes, word.data(), mask.data());
    // With no way to write part of a word, a design cannot help filling the rest of a buffer's last.
    const bool whole_words = !port.strobes && port.write_enable.bits <= 1;
    if (whole_words ? refused == 0 : refused < word_bytes) {
      throw Failure(address.name + " writes word " + str(address.get()) + ", " + space->describe(first + refused));
    }
    bytes_written += word_bytes;
  }

  const size_t word_bytes;
  std::vector<Signals> ports;
  std::vector<uint8_t> word, mask = std::vector<uint8_t>(word_bytes / 8 + 1);
};

}  // namespace byoc
