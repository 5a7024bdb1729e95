// What the stages of streaming share. They decide on paper, by the numbers that the steps have
// before any load is among them, and the last writes it all into the plan:
//
//   windows.c     gives each read of a weight a window, for just its step
//   holds.c       stretches windows over the loops and the steps that would load them again
//   ahead.c       starts loads early, so that they arrive while other steps compute
//   residents.c   gives the room that is left to the weights that cost most to load
//   loads.c       adds the steps and the buffers
#pragma once

#include "ir/liveness.h"
#include "ir/plan.h"
#include "passes/memory/profile.h"

enum { TOP_LEVEL = -1 };

// A step, with all that it encloses if it opens a loop or a branch.
typedef struct {
  int opener;   // the loop, if or else that it lies directly in, or TOP_LEVEL
  int last;     // its END, or itself. An else is reached through its if
  int previous; // the one before it in the same region, or its opener
  double times; // that a run reaches it
  double ns;    // that all the steps before it take, in a whole run
} Site;

typedef struct WeightWindow {
  Buffer *weight;
  const Advance *parts;        // how its reader moves from part to part, in bytes, outermost first
  Lifetime steps;              // from one site to the end of another in the same region
  struct WeightWindow *joined; // the one that serves in its place, or NULL
  Buffer *buffer;              // once the plan has it
} WeightWindow;
typedef VECTOR(WeightWindow *) WeightWindows;

typedef struct {
  Step *step;
  int slot;
  WeightWindow *window; // NULL where the kernel fetches rows for itself
} Read;

typedef struct {
  Context *cx;
  Plan *plan;
  Site *sites;   // by step, and one for the end
  int64_t *live; // the arena's bytes at each step, without windows
  VECTOR(Read) reads;
  WeightWindows windows; // in the order of their reads
} Streamer;

Streamer streamer_new(Plan *plan);
static inline Step *step_at(const Streamer *s, int index) { return s->plan->steps.items[index]; }
int window_depth(const Streamer *s,
                 const WeightWindow *window); // how many loops are around its load
// One part, or as many as the loops within its steps go through.
int64_t window_bytes(const Streamer *s, const WeightWindow *window);
int64_t window_room(const Streamer *s, const WeightWindow *window); // those, aligned
static inline bool window_is_used(const WeightWindow *window) {
  return !window->joined && window->weight->streamed;
}
Profile profile_with_windows(const Streamer *s);

void hold_windows(Streamer *s, int64_t ceiling);

// The windows that open at one step.
typedef struct Load {
  WeightWindows windows;
  int start;        // the step before which it begins: its own, unless it is early
  double beside_ns; // what a run computes while it is on its way
  int pipeline;     // the loop that it is the first load of, if it runs a trip ahead; or TOP_LEVEL
  int next_trip;    // then the step before which it begins for the next trip
  const struct Load *lead; // at such a loop: that first load, which begins here for the first trip
} Load;

typedef struct {
  Load *loads; // by step
  int64_t peak;
} Timetable;

Timetable schedule_loads(const Streamer *s, int64_t ceiling);
// Whether it has room for two parts, since the next trip's arrives while this one's is read.
static inline bool window_alternates(const Load *load, const WeightWindow *window) {
  return load->pipeline != TOP_LEVEL && window->steps.last >= load->next_trip;
}
double copying_ns(const Streamer *s, const WeightWindow *window); // in a whole run

void add_load_steps(const Streamer *s, const Timetable *timetable);
// In a whole run, for a read that has no window.
double row_loading_ns(const Streamer *s, const Read *read, bool through_mapping);
