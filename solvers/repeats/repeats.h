// Decides which tasks of a fixed order to run again, so that their results need not be held and few
// bytes are alive at once. It knows nothing of the IR.
#pragma once

#include "solvers/order/order.h"

// Neighbouring tasks may run together a band at a time. A block that is made and last read within
// such a stretch takes no room, and any other that the stretch touches is held all through it.
typedef enum {
  RUNS_WHOLE, // a stretch of its own
  RUNS_IN_BANDS,
  ENDS_BANDS, // the last of its stretch, since it sums over the bands
} Banding;

typedef struct {
  Indices reads, makes; // blocks, each listed once
  Indices overwritable; // reads that makes[0] takes the place of, if this is their last reader
  int64_t workspace;
  double cost;
  bool repeatable; // and then it has no purpose but what it makes
  Banding banding;
} RepeatTask;

typedef struct {
  int64_t size;
  int maker;
} RepeatBlock;

typedef struct {
  VECTOR(RepeatTask) tasks; // in their order
  VECTOR(RepeatBlock) blocks;
} RepeatProblem;

// One run of a task. It reads each block from the latest run of its maker.
typedef struct {
  int task;
  bool is_repeat;
} Run;

// The first runs are in the problem's order, less those whose results only repeats supply.
typedef struct {
  VECTOR(Run) runs;
  int64_t peak;
  double cost; // of all the runs
} Itinerary;

Itinerary repeats_none(Context *cx, const RepeatProblem *problem);
// A cheap itinerary that holds about `limit` bytes: at each task that runs whole, and from each
// stretch of bands to the next. Its peak is exact, and may be higher. It has no runs if none was
// found within `most_cost`. The effort is counted in work, so the result is reproducible.
Itinerary repeats_solve(Context *cx, const RepeatProblem *problem, int64_t limit, double most_cost);
