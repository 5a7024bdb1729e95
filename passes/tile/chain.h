// The timetable of one tiled chain.
//
// Every task makes a band of `rate` rows a trip, and runs `lead` rows ahead, just far enough for
// its readers' windows. This is one task's output on trip t, with rate * t taken off each position:
//
//      keep - rate      lead - rate       keep           lead
//   done |---- halo -------|------------ band -------------| not made yet
//        |------------ the strip, which readers see -------|
//                                          |-- next halo --|
//
// The halo is held over from the trip before, so no row is computed twice. In the steady trips no
// task is starting, finishing or touching its padding, so they are all alike and form a loop.
//
// The timetable is that of the largest sizes. Rates, leads and halos hold at every size, but which
// trips are steady does not, so a chain along an axis that varies has all its trips in the loop.
#pragma once

#include "passes/memory/layouts.h"
#include "passes/sequence/sequence.h"
#include "passes/tile/tile.h"

enum {
  LONGEST_CHAIN = 64,
  MOST_UNROLLED_USUALLY = 5, // trips outside the loop, each of which is a copy of the chain's code
  MOST_UNROLLED_AT_ALL = 16,
};

// What the chain's tasks want of one task's output, whether that task is in the chain or before it.
typedef struct {
  enum { UNREAD, IN_BANDS, OTHERWISE } read;
  int axis;
  int64_t rate, lead;
  int64_t keep; // after trip t, the rows before keep + rate * t are of no more use
  int last_reader;
  // Usually 1. Else it moves by whole units of so many rows (see Link), and the figures above are
  // multiples of the largest unit.
  Extent unit;
} Pace;

typedef struct {
  const Sequence *sequence;
  Cut cut;
  Pace *paces;         // by task
  VECTOR(int) sources; // the tasks that the chain reads from, its own among them
  int64_t first_trip, last_trip, first_steady, last_steady;
  bool varies; // the extent of some axis that it cuts
} Chain;

static inline const Task *chain_task(const Chain *chain, int index) {
  return &chain->sequence->tasks.items[index];
}
static inline const Value *chain_output(const Chain *chain, int index) {
  return node_output(chain_task(chain, index)->node, 0);
}

Chain chain_new(const Sequence *sequence);
// Empties it, to grow backwards from the task `last`.
void chain_restart(Chain *chain, int last, int axis, int64_t rows);
// Adds the task before the first. False if it cannot join, and then no earlier one can.
bool chain_grow(Chain *chain);

int64_t chain_looped_trips(const Chain *chain); // 0 where there are too few for a loop
static inline int64_t chain_trips(const Chain *chain) {
  return chain->last_trip - chain->first_trip + 1;
}
static inline int64_t chain_unrolled_trips(const Chain *chain) {
  return chain_trips(chain) - chain_looped_trips(chain);
}
// Whether something after the chain reads the task's output, which must then be kept whole.
static inline bool chain_exports(const Chain *chain, int task) {
  return chain->sequence->tasks.items[task].last_reader > chain->cut.last;
}
// An earlier task whose output the chain's last can replace band by band, or NO_TASK.
int chain_overwrites(const Chain *chain);

// estimate.c
typedef struct {
  int64_t peak;
  double ns;
} Estimate;
// `untiled_ns` is the time of the chain's tasks run whole, which it is never said to beat.
Estimate chain_estimate(const Chain *chain, double untiled_ns);
double chain_extra_ns(const Chain *chain); // over that of its tasks run whole

// rewrite.c
void chain_rewrite(const Chain *chain, const Layouts *layouts);
