// Child processes, started without a shell. Nothing here changes how signals are handled, or waits
// for a child that it was not given.
#pragma once

#include "base/words.h"

#include <sys/types.h>

// An absolute path to a program, looked up in PATH unless it has a slash; NULL if there is none.
const char *program_find(Context *cx, const char *name);

typedef struct {
  Words words;         // the first is what the program calls itself
  const char *program; // its path
  // A tool runs in this folder, keeps its temporary files there, and has a process group of its
  // own, so that its children can be stopped with it. NULL for a program that the user talks to.
  const char *folder;
  const char *output, *errors; // files, which may be the same one; NULL to share our own stream
} Launch;

// One that still runs when the context is destroyed is killed.
typedef struct {
  pid_t pid;
  bool leads_group, has_ended;
  int status; // once it has ended: its exit status, or minus the signal that ended it
} Process;

Process *process_start(Context *cx, const Launch *launch);
Process *process_adopt(Context *cx, pid_t child);
// Both fail if the caller asks to stop meanwhile. The first returns the status, and the second the
// position of one that has ended.
int process_wait(Context *cx, Process *process);
int process_wait_for_any(Context *cx, Process *const *processes, int count);
