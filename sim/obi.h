// OBI and its kin: a request that is granted, and an answer that follows in order. They differ in
// which signals they have. With no `gnt` but a `ready`, as picorv32's, the request stands until its answer.
#pragma once

#include "registers.h"
#include "word_memory.h"

namespace byoc {

// The memory behind a design's master.
class ObiMemory final : public WordMemory {
 public:
  ObiMemory(Bench& bench, const Binding& b)
      : WordMemory(bench, b),
        req(b.port("req")),
        gnt(b.port("gnt")),
        we(b.port("we")),
        aid(b.port("aid")),
        rvalid(b.port("rvalid")),
        rready(b.port("rready", 1)),
        rid(b.port("rid")),
        err(b.port("err")),
        request(req.name, gnt.name, {address, we, byte_enables, aid}, wdata),
        is_tcdm(b["tcdm"]),
        write_level(b["write_level"]),
        stands(b["stands"]),
        answers_writes(b["answers_writes"]) {
    may_answer_late = stands || (rvalid && !is_tcdm);
    request.must_stand = !is_tcdm;
  }

  bool stirs() override { return req.get(); }

  void drive() override {
    able = may_ask(req.get() && (!stands || is_idle()));
    answered = answer();
    granted = stands ? answered != nullptr : request.admit(bench, able);
    gnt.set(granted);
    shown = answered && (answers_writes || !answered->write);
    rvalid.set(shown);
    if (!shown) return bench.scramble(err, rid);
    err.set(answered->refused);
    rid.set(answered->id);
  }

  void sample() override {
    const bool asking = req.get(), write = asking && is_writing();
    const bool taken = request.taken(asking, write, granted);
    if (stands ? asking && able && is_idle() : taken) accept(byte_address(), write).id = aid.get();
    if (answered && (!shown || rready.get())) retire();
  }

 private:
  // With no write enable, an access that enables any byte is a write.
  bool is_writing() const { return wdata && (we ? we.get() == write_level : !rdata || byte_enables.any()); }
  const Port* awaited() const override { return shown && !rready.get() ? &rready : nullptr; }

  Port req, gnt, we, aid, rvalid, rready, rid, err;
  Request request;
  const bool is_tcdm, write_level, stands, answers_writes;
  const Access* answered = nullptr;
  bool able = false, granted = false, shown = false;
};

// The host in front of a design's slave.
class ObiHost final : public RegisterBus {
 public:
  ObiHost(Bench& bench, const Binding& b)
      : RegisterBus(bench, b, b["latency"] - 1),
        req(b.port("req")),
        gnt(b.port("gnt", 1)),
        we(b.port("we")),
        address(b.port("addr")),
        wdata(b.port("wdata")),
        be(b.port("be")),
        rdata(b.port("rdata")),
        err(b.port("err")),
        response(b.port("rvalid"), b.port("rready", 1), {rdata, err}),
        write_level(b["write_level"]),
        stands(b["stands"]),
        answers_writes(b["answers_writes"] && !b["tcdm"]) {}

  void drive() override {
    if (!asking && may_overlap() && may_issue()) {
      we ? enable_all(be) : be.set(0);
      issue(address, wdata, be);
      we.set(writing() == write_level);
      asking = true;
    }
    req.set(asking);
    if (!asking) bench.scramble(address, we, wdata, be);
    if (response.ready) response.admit(bench, !response_stalls.now(bench));
  }

  void sample() override {
    const bool is_owed = issued - completed > asking;  // an answer, to a request granted in an earlier cycle
    const bool answered = response.valid ? response.taken() : is_owed;
    if (response.made && !is_owed && answers_writes) {
      throw Failure("broken handshake: " + response.valid.name + " is high with no access under way for it to " +
                    "answer; an answer comes in a later cycle than " + (gnt ? gnt : req).name);
    }
    if (answered && is_owed) finish();
    if (!asking || !gnt.get()) return;
    asking = false;
    if (stands) return finish();
    if (writing() && !(answers_writes && response.valid)) complete(rdata);
  }

 private:
  void finish() {
    if (err.get()) throw Failure(name + " answered " + access() + " with " + err.name);
    complete(rdata);
  }
  std::string awaited() const override { return issued - completed > asking ? response.valid.name : gnt.name; }

  Port req, gnt, we, address, wdata, be, rdata, err;
  Offer response;
  Stalls response_stalls;
  const bool write_level, stands, answers_writes;
  bool asking = false;
};

}  // namespace byoc
