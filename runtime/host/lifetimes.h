// Follows a run through the plan, and says when each buffer comes to life and when it dies.
#pragma once

#include "runtime/abi/model.h"

typedef struct {
  const AcModel *model;
  void (*on_change)(void *listener, const AcBufferInfo *buffer, bool alive, int step);
  void *listener;

  int step;           // the one that the run is in: -1 before the first
  int64_t live_bytes; // of the arena
  int64_t *trips;     // by depth: how many trips the loops around the step have finished
  bool *alive;        // by buffer
  // For each step, a linked list of the buffers born there and one of those that die there.
  int *first_born, *next_born, *first_dying, *next_dying;
} AcLifetimes;

// `lifetimes` starts with its first three members. False when out of memory.
bool ac_lifetimes_open(AcLifetimes *lifetimes);
void ac_lifetimes_close(AcLifetimes *lifetimes);
// The run has come to `step`, or has ended if that is the number of steps. The buffers of steps
// that it skipped live and die on the way, and those of a loop's body do so on every trip.
void ac_lifetimes_reach(AcLifetimes *lifetimes, int step);
