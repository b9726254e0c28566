// The rules of a ready/valid channel that the design drives.
#pragma once

#include "bench.h"

namespace byoc {

// A receiver may wait for valid before it raises ready, so a sender must not wait for ready. This is
// such a receiver, for some of its transfers. When the design seems to hang, it relents and raises
// ready. If valid rises just then, it was waiting for ready; if not, the hang has another cause.
class WaryReceiver {
 public:
  static constexpr uint64_t kGrace = 1024;  // the cycles that valid has to rise in, once the watchdog's are up

  // Call once a cycle. Tells whether ready may be high.
  bool lets(Bench& bench, bool saw_valid) {
    if (!drawn) {
      wary = !relented_until && bench.chance(transfers ? bench.stalls / 2 : 0.5);
      drawn = true;
      since = bench.now;
    }
    if (saw_valid) wary = false;
    if (!wary) return true;
    // The watchdog cannot see a driver that polls in a loop of its own. A legal design may be silent
    // for this long too, so it is accused only if valid follows at once.
    constexpr uint64_t kLongestWait = 1 << 21, kAtOnce = 64;
    const uint64_t grace = bench.is_overdue() ? kGrace : bench.now - since > kLongestWait ? kAtOnce : 0;
    if (grace) relented_until = bench.now + grace, wary = false;
    return !wary;
  }
  bool has_just_relented(const Bench& bench) const { return bench.now < relented_until; }
  void transferred() { drawn = false, ++transfers; }

  [[noreturn]] static void accuse(const std::string& valid, const std::string& ready) {
    throw Failure("broken handshake: " + valid + " waits for " + ready +
                  "; a receiver may wait for valid before it raises ready, and then both wait for ever");
  }

 private:
  bool drawn = false, wary = false;
  uint64_t transfers = 0, since = 0, relented_until = 0;
};

// An offer must be made without waiting for ready, and must stand, unchanged, until it is taken.
class Offer {
 public:
  Offer(Port valid, Port ready, const std::vector<Port>& ports) : valid(valid), ready(ready) {
    for (const Port& port : ports) {
      if (port) payload.push_back({port, ""});
    }
  }

  // Call once a cycle, to drive ready. `able` is whether the bus could take a transfer.
  void admit(Bench& bench, bool able) { ready.set(bench.provoking ? provoke(bench) && able : able); }

  // Call once a cycle, when the design has settled. Tells whether the coming edge transfers.
  bool taken() {
    if (standing) check();
    made = valid.get();
    if (!made) return false;
    const bool refused = !ready.get();
    if (refused && !standing) remember();
    standing = refused;
    return !refused;
  }

  Port valid, ready;
  bool made = false;      // valid was high at the last edge
  bool standing = false;  // and ready was low

 private:
  [[gnu::noinline]] bool provoke(Bench& bench) {
    if (!ready) return true;
    if (made && receiver.has_just_relented(bench)) WaryReceiver::accuse(valid.name, ready.name);
    if (made && !standing) receiver.transferred();
    return receiver.lets(bench, standing);
  }

  [[gnu::noinline]] void remember() {
    for (auto& [port, copy] : payload) port.remember(copy);
  }
  [[gnu::noinline]] void check() const {
    if (!valid.get()) broken(valid.name + " fell");
    for (const auto& [port, copy] : payload) {
      if (!port.equals(copy)) broken(port.name + " changed");
    }
  }
  [[noreturn]] void broken(const std::string& what) const {
    throw Failure("broken handshake: " + what + " while " + ready.name +
                  " was low; under back-pressure, valid and data must hold until they are taken");
  }

  std::vector<std::pair<Port, std::string>> payload;
  WaryReceiver receiver;
};

}  // namespace byoc
