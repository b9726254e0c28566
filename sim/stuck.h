// The way out of an evaluation that never ends, such as a loop whose counter is too narrow for its
// bound. Counting cycles cannot see that, so a timer on the thread's processor time does.
#pragma once

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>

namespace byoc {

class StuckTimer {
 public:
  static constexpr int kSeconds = 5;

  StuckTimer() {
    // Every design's library installs this handler, and any of them serves all.
    struct sigaction action = {};
    action.sa_sigaction = tick;
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NODEFER;
    sigaction(kSignal, &action, nullptr);

    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = kSignal;
    event.sigev_value.sival_ptr = this;
    event._sigev_un._tid = syscall(SYS_gettid);
    const itimerspec each_second = {{1, 0}, {1, 0}};
    running = !timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer);
    if (running) timer_settime(timer, 0, &each_second, nullptr);
  }
  ~StuckTimer() {
    if (running) timer_delete(timer);
  }

  // The count of marks is odd from the start of an evaluation until `leave`, and each evaluation changes it.
  void enter() { marks = (marks + 2) | 1; }
  void leave() { marks = (marks + 1) & ~uint64_t{1}; }

  // Where `thread` goes on when it is stuck.
  sigjmp_buf escape;
  pthread_t thread;

 private:
  static inline const int kSignal = SIGRTMIN + 5;

  static void tick(int, siginfo_t* info, void*) {
    if (info->si_code != SI_TIMER) return;
    StuckTimer& self = *static_cast<StuckTimer*>(info->si_value.sival_ptr);
    self.seconds = self.marks % 2 && self.marks == self.seen ? self.seconds + 1 : 0;
    self.seen = self.marks;
    if (self.seconds == kSeconds && pthread_equal(self.thread, pthread_self())) siglongjmp(self.escape, 1);
  }

  timer_t timer;
  bool running;
  volatile uint64_t marks = 0;
  uint64_t seen = 0;
  int seconds = 0;
};

}  // namespace byoc
