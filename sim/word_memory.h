// The memory behind every bus that moves a word at a time and answers in order. Buffers, bounds,
// bandwidth, latency and stalls are here. A subclass adds its protocol's handshake.
#pragma once

#include "memory.h"

namespace byoc {

class WordMemory : public MemoryBus {
 public:
  std::string state() const override {
    if (const Port* port = awaited()) return name + " waits for " + port->name;
    return name + " has had " + str(bytes_read) + " bytes read and " + str(bytes_written) + " written";
  }

 protected:
  struct Access {
    uint64_t address, due, id;
    bool write, refused;
    std::vector<uint8_t> data;  // of a read
  };

  WordMemory(Bench& bench, const Binding& b)
      : MemoryBus(bench, b, b["word_bytes"], b["bytes_per_cycle"], 0),
        address(b.port("addr")),
        wdata(b.port("wdata")),
        rdata(b.port("rdata")),
        byte_enables(b.port("be")),
        latency(b["latency"]),
        bus_errors(b["bus_errors"]),
        strobes(beat / 8 + 1),
        address_unit(b["address_unit"]),
        word(beat),
        queue(room_for(latency), {0, 0, 0, false, false, word}) {}

  // The port that the memory waits for the design to raise, if there is one.
  virtual const Port* awaited() const { return nullptr; }

  // Call once a cycle, in drive(). Tells whether bandwidth, room and stalls allow one more access.
  bool may_ask(bool has_work) {
    return credit(has_work) >= beat && asked - retired < queue.size() && !stalls.now(bench);
  }

  // The byte address on the address port.
  uint64_t byte_address() const { return address.get() * address_unit; }

  // Begins an access, whose answer is due `delay` cycles from now. A read takes its data at once.
  // A write is only checked against `strobes`, until land() is called.
  Access& ask(uint64_t at, bool write, uint64_t delay) {
    Access& access = queue[asked++ & (queue.size() - 1)];
    access.address = at &= -beat;
    access.write = write;
    access.refused = false;
    access.due = bench.now + delay;
    if (bench.stalls && may_answer_late && bench.chance(bench.stalls)) access.due += bench.random() % (latency + 4);
    spend();
    (write ? bytes_written : bytes_read) += beat;
    if (write) {
      store(access, nullptr);
    } else if (!space->read(bench, at, beat, access.data.data())) {
      if (!bench.ended) refuse(access, " reads ", at);
      if (bench.ended && may_answer_late) access.due = ~0ull;  // a processor would run the junk
    }
    return access;
  }

  void load_strobes() {
    byte_enables ? byte_enables.load(strobes.data()) : strobes.assign(strobes.size(), 0xFF);
  }

  // Takes a write's data from the design.
  void land(Access& access) {
    wdata.load(word.data());
    if (!access.refused) store(access, word.data());
  }

  // The whole of a request whose data comes with its address.
  Access& accept(uint64_t at, bool write) {
    if (write) load_strobes();
    Access& access = ask(at, write, latency);
    if (write) land(access);
    return access;
  }

  // Call in drive(). Gives the oldest access if its answer is due, and puts a read's data on the port.
  Access* answer() {
    Access* access = is_idle() || oldest().due > bench.now ? nullptr : &oldest();
    if (access && !access->write) {
      rdata.store(access->data.data());
    } else {
      bench.scramble(rdata);
    }
    return access;
  }

  bool is_idle() const { return asked == retired; }
  Access& oldest() { return queue[retired & (queue.size() - 1)]; }
  void retire() { ++retired; }
  void forget_all() { retired = asked; }

  Port address, wdata, rdata, byte_enables;
  const uint64_t latency;
  const bool bus_errors;
  bool may_answer_late = true;             // false where the protocol fixes the latency
  bool writes_bytes = bool(byte_enables);  // whether the design can write part of a word
  std::vector<uint8_t> strobes;            // a bit for each byte of the write under way

 private:
  // Enough accesses under way to hide the latency, as a power of two.
  static size_t room_for(uint64_t latency) {
    size_t room = 16;
    while (room < latency + 16 && room < 1 << 16) room *= 2;
    return room;
  }

  // Without `data`, it only checks.
  void store(Access& access, const uint8_t* data) {
    const size_t stop = space->write(bench, access.address, beat, data, strobes.data());
    // With no way to write part of a word, a design cannot help filling the rest of a buffer's last.
    if (stop < beat && (writes_bytes || !stop)) refuse(access, " writes ", access.address + stop);
  }

  [[gnu::noinline]] void refuse(Access& access, const char* verb, uint64_t at) const {
    if (!bus_errors) throw Failure(address.name + verb + hex(at) + ", " + space->describe(at));
    access.refused = true;
  }

  const uint64_t address_unit;
  std::vector<uint8_t> word;
  std::vector<Access> queue;  // a ring, whose size is a power of two
  uint64_t asked = 0, retired = 0;
  Stalls stalls;
};

}  // namespace byoc
