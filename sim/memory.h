// The buffers that a driver has put within a design's reach.
#pragma once

#include <memory>

#include "bus.h"

namespace byoc {

class AddressSpace {
 public:
  struct Buffer {
    std::string name;
    uint64_t address, size;
    uint8_t* data;
    bool writable;
    // For each 64 bytes, the last step that touched them: touching them again is not progress.
    std::vector<uint32_t> touched = std::vector<uint32_t>(size / 64 + 1);

    bool holds(uint64_t first, size_t bytes) const {
      return first - address < size && bytes <= size - (first - address);
    }
  };

  void map(Buffer buffer) { buffers.push_back(std::move(buffer)); }
  void unmap(uint64_t address) {
    const auto starts_there = [&](const Buffer& buffer) { return buffer.address == address; };
    buffers.erase(std::remove_if(buffers.begin(), buffers.end(), starts_there), buffers.end());
    recent = 0;
  }

  // Tells whether any byte is in a buffer. A design reads whole words, so the others are junk.
  bool read(Bench& bench, uint64_t address, size_t size, uint8_t* to) {
    if (Buffer* buffer = find(address, size)) {
      std::memcpy(to, touch(bench, *buffer, address), size);
      return true;
    }
    bool any = false;
    for (size_t i = 0; i < size; ++i) {
      Buffer* buffer = find(address + i, 1);
      to[i] = buffer ? *touch(bench, *buffer, address + i) : kJunk;
      any |= buffer != nullptr;
    }
    return any;
  }

  // Writes the bytes whose strobe bit is set, and gives the offset of the first that no writable
  // buffer holds, or `size`. Without `from`, it only checks.
  size_t write(Bench& bench, uint64_t address, size_t size, const uint8_t* from, const uint8_t* strobes) {
    Buffer* const whole = find(address, size);
    for (size_t i = 0; i < size; ++i) {
      if (!(strobes[i / 8] >> i % 8 & 1)) continue;
      Buffer* buffer = whole ? whole : find(address + i, 1);
      if (!buffer || !buffer->writable) return i;
      if (from) *touch(bench, *buffer, address + i) = from[i];
    }
    return size;
  }

  // The host's own access, which takes no cycles.
  void copy(const Step& step) {
    if (step.action != Step::kWrite && step.action != Step::kRead) return;
    Buffer* buffer = find(step.address, step.size);
    if (!buffer) return;
    uint8_t* data = buffer->data + (step.address - buffer->address);
    step.action == Step::kWrite ? std::memcpy(data, step.data, step.size) : std::memcpy(step.data, data, step.size);
  }

  // Where a refused address lies, in terms of the nearest buffer.
  std::string describe(uint64_t address) const {
    std::string text = "outside the buffers, of which there are none";
    uint64_t nearest = ~0ull;
    for (const Buffer& buffer : buffers) {
      if (buffer.holds(address, 1)) return "in " + buffer.name + ", which is read-only";
      const bool before = address < buffer.address;
      const uint64_t distance = before ? buffer.address - address : address - buffer.address - buffer.size;
      if (distance >= nearest) continue;
      nearest = distance;
      text = "outside the buffers: " + str(distance) + (before ? " bytes before " : " bytes past the end of ") +
             buffer.name + " (" + str(buffer.size) + " bytes)";
    }
    return text;
  }

 private:
  Buffer* find(uint64_t address, size_t size) {
    if (recent < buffers.size() && buffers[recent].holds(address, size)) return &buffers[recent];
    for (recent = 0; recent < buffers.size(); ++recent) {
      if (buffers[recent].holds(address, size)) return &buffers[recent];
    }
    return nullptr;
  }

  static uint8_t* touch(Bench& bench, Buffer& buffer, uint64_t address) {
    const uint64_t offset = address - buffer.address;
    bench.moved = bench.now;
    if (buffer.touched[offset / 64] != bench.steps) {
      buffer.touched[offset / 64] = bench.steps;
      bench.progress();
    }
    return buffer.data + offset;
  }

  std::vector<Buffer> buffers;
  size_t recent = 0;
};

class MemoryBus : public Bus {
 public:
  using Bus::Bus;
  void begin(const Step& step) override { space->copy(step); }

  // Several ports may lead to one memory.
  std::shared_ptr<AddressSpace> space = std::make_shared<AddressSpace>();
};

}  // namespace byoc
