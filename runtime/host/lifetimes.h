// Follows a run through the plan, and says when each buffer comes to life and when it dies.
#pragma once

#include "runtime/abi/model.h"
#include "runtime/abi/run.h"

typedef struct {
  const AcModel *model;
  const AcRun *run;
  void (*on_change)(void *listener, const AcBufferInfo *buffer, bool alive, int step);
  void *listener;
  void (*on_size)(void *listener, int size, int step); // as it becomes known; may be NULL

  int step;            // the one that the run is in: -1 before the first
  int64_t live_bytes;  // of the arena
  int64_t spare_bytes; // those of them that are only lent
  int64_t used_bytes;  // how much of the others this run's sizes need
  int64_t *used;       // the same for each buffer, as it last was while alive
  int64_t *trips;      // by depth: how many trips the loops around the step have finished
  bool *alive;         // by buffer
  // For each step, a linked list of the buffers born there and one of those that die there.
  int *first_born, *next_born, *first_dying, *next_dying;
} AcLifetimes;

// `lifetimes` starts with its first five members. False when out of memory.
bool ac_lifetimes_open(AcLifetimes *lifetimes);
void ac_lifetimes_close(AcLifetimes *lifetimes);
// The run has come to `step`, or has ended if that is the number of steps. The buffers of steps
// that it skipped live and die on the way, and those of a loop's body do so on every trip. After
// its end another run may start.
void ac_lifetimes_reach(AcLifetimes *lifetimes, int step);

static inline AcSizes ac_lifetimes_sizes(const AcLifetimes *lifetimes) {
  return (AcSizes){lifetimes->model, lifetimes->run->sizes, lifetimes->trips[0]};
}
static inline int64_t ac_lifetimes_used(const AcLifetimes *lifetimes, const AcBufferInfo *buffer) {
  return lifetimes->used[buffer - lifetimes->model->buffers];
}
