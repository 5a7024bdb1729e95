// Signals are held and then polled, and never handled, so that the clean-up after an interrupt is
// the same ordinary code as that after any other failure.
#include "cli/signals.h"

#include <signal.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGXFSZ};

// One that is ignored, as under nohup, stays so.
static sigset_t held_signals(void) {
  sigset_t set;
  sigemptyset(&set);
  for (int i = 0; i < COUNT_OF(ending_signals); i++) {
    struct sigaction action;
    if (!sigaction(ending_signals[i], NULL, &action) && action.sa_handler != SIG_IGN)
      sigaddset(&set, ending_signals[i]);
  }
  return set;
}

static void restore_mask(void *mask) { sigprocmask(SIG_SETMASK, mask, NULL); }

void signals_hold(Context *cx) {
  sigset_t held = held_signals(), *before = NEW(cx, sigset_t);
  sigprocmask(SIG_BLOCK, &held, before);
  context_defer(cx, restore_mask, before);
}

bool signals_pending(void *unused) {
  (void)unused;
  sigset_t pending;
  sigpending(&pending);
  for (int i = 0; i < COUNT_OF(ending_signals); i++)
    if (sigismember(&pending, ending_signals[i])) return true;
  return false;
}

void signals_release(void) {
  const sigset_t held = held_signals();
  sigprocmask(SIG_UNBLOCK, &held, NULL);
}
