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

// Signals that must keep their values while a transfer waits.
class Held {
 public:
  Held(const std::vector<Port>& ports) {
    for (const Port& port : ports) {
      if (port) copies.push_back({port, ""});
    }
  }
  [[gnu::noinline]] void remember() {
    for (auto& [port, copy] : copies) port.remember(copy);
  }
  // The first that is not as it was remembered, or null.
  const Port* changed() const {
    for (const auto& [port, copy] : copies) {
      if (!port.equals(copy)) return &port;
    }
    return nullptr;
  }

 private:
  std::vector<std::pair<Port, std::string>> copies;
};

// An offer must be made without waiting for ready, and must stand, unchanged, until it is taken.
class Offer {
 public:
  Offer(Port valid, Port ready, const std::vector<Port>& ports) : valid(valid), ready(ready), payload(ports) {}

  // Call once a cycle, to drive ready. `able` is whether the bus could take a transfer.
  [[gnu::always_inline]] void admit(Bench& bench, bool able) {
    ready.set(bench.provoking ? provoke(bench) && able : able);
  }

  // Call once a cycle, when the design has settled. Tells whether the coming edge transfers.
  [[gnu::always_inline]] bool taken() {
    if (standing) check();
    made = valid.get();
    if (!made) return false;
    const bool refused = !ready.get();
    if (refused && !standing) payload.remember();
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

  [[gnu::noinline]] void check() const {
    if (!valid.get()) broken(valid.name + " fell");
    if (const Port* port = payload.changed()) broken(port->name + " changed");
  }
  [[noreturn]] void broken(const std::string& what) const {
    throw Failure("broken handshake: " + what + " while " + ready.name +
                  " was low; under back-pressure, valid and data must hold until they are taken");
  }

  Held payload;
  WaryReceiver receiver;
};

// The same rules for a read or a write on a bus whose handshake is not one valid and one ready port.
class Request {
 public:
  // `asks` and `grant` name the two sides of the handshake in messages. Only a write must hold `wdata`.
  Request(std::string asks, std::string grant, const std::vector<Port>& control, Port wdata)
      : asks(std::move(asks)), grant(std::move(grant)), control(control), data({wdata}) {}

  // Call once a cycle. Tells whether to grant, given whether the bus could take a request.
  bool admit(Bench& bench, bool able) {
    if (!bench.provoking) return able;
    if (made && receiver.has_just_relented(bench)) WaryReceiver::accuse(asks, grant);
    if (made && !standing) receiver.transferred();
    return receiver.lets(bench, standing) && able;
  }

  // Call once a cycle, when the design has settled. Tells whether the coming edge takes a request.
  bool taken(bool asking, bool write, bool granted) {
    if (standing && must_stand) check(asking, write);
    if (asking && !granted && !standing) {
      control.remember();
      if (write) data.remember();
    }
    made = asking;
    standing = asking && !granted;
    return asking && granted;
  }

  void forget() { made = standing = false; }

  bool must_stand = true;  // false where the protocol lets a master change its mind

 private:
  void check(bool asking, bool write) const {
    if (!asking) broken(asks + " fell");
    if (const Port* port = control.changed()) broken(port->name + " changed");
    if (const Port* port = write ? data.changed() : nullptr) broken(port->name + " changed");
  }
  [[noreturn]] void broken(const std::string& what) const {
    throw Failure("broken handshake: " + what + " while the request was waiting for " + grant +
                  "; a request must hold until it is taken");
  }

  const std::string asks, grant;
  Held control, data;
  WaryReceiver receiver;
  bool made = false, standing = false;
};

}  // namespace byoc
