// What the parts of the solver share.
#pragma once

#include "solvers/repeats/repeats.h"

// How much each consideration counts against dropping a block.
typedef struct {
  double owed_before;  // the tasks behind it that are to be repeated anyway, but maybe later
  double owed_after;   // the repeats that would have to wait for its own
  bool minds_distance; // a block that is needed soon gives its room back for a short time only
} Temperament;

// Runs the tasks in turn, and drops a block whenever the limit is passed. The result is not
// measured, and has no runs if nothing is left to drop or the cost passes `most_cost`.
Itinerary simulate_drops(Context *cx, const RepeatProblem *problem, int64_t limit, double most_cost,
                         Temperament temperament);

static inline const RepeatTask *task_of_run(const RepeatProblem *problem,
                                            const Itinerary *itinerary, int run) {
  return &problem->tasks.items[itinerary->runs.items[run].task];
}

// What one run makes of one block.
typedef struct {
  int block, run;
  int first, last; // stretches
  int earlier;     // the copy that it replaces, or -1
} Copy;

// Time is counted in stretches, of which a task that runs whole is one.
typedef struct {
  int *stretch_of; // by run
  int stretch_count;
  VECTOR(Copy) copies; // in the order of their runs
  int64_t *live;       // by stretch
} Ledger;

Ledger ledger_new(Context *cx, const RepeatProblem *problem, const Itinerary *itinerary);
int64_t ledger_peak(const Ledger *ledger, int first, int last); // both inclusive

// Takes out the runs that nothing reads, and sets the peak and the cost.
void itinerary_measure(Context *cx, const RepeatProblem *problem, Itinerary *itinerary);
// Takes out repeats, dearest first, where the earlier result can be held within `limit`.
void itinerary_prune(Context *cx, const RepeatProblem *problem, int64_t limit,
                     Itinerary *itinerary);
