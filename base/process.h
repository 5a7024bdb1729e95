// Child processes, started without a shell, and the signals that must not cut a clean-up short.
#pragma once

#include "base/words.h"

#include <sys/types.h>

// Until the context is destroyed, Ctrl-C and the like wait, and then end the process as usual. In
// between, signals_check and process_wait fail once one has come, which unwinds to the clean-up.
void signals_hold(Context *cx);
void signals_check(Context *cx);
bool signals_pending(void);

// An absolute path to a program, looked up in PATH unless it has a slash; NULL if there is none.
const char *program_find(Context *cx, const char *name);

typedef struct {
  Words words;         // the first is what the program calls itself
  const char *program; // its path
  // A tool runs in this folder, keeps its temporary files there, and has a process group of its
  // own, so that its children can be stopped with it. NULL for a program that the user talks to.
  const char *folder;
  const char *output; // a file for its standard output, and a tool's errors too; or NULL
} Launch;

// The functions below need the signals to be held.
pid_t process_start(Context *cx, const Launch *launch);
// Runs `work` in a copy of this process, which signals end at once. What it returns is its status.
pid_t process_fork(Context *cx, int (*work)(Context *, void *), void *argument);
// Waits for any child and returns it, with its exit status, or minus the signal that ended it.
pid_t process_wait(Context *cx, int *out_status);
