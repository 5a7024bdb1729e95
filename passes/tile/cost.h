// Estimates of time: arithmetic at the target's rate, plus data at the rate of the cache that holds
// it, plus a price for starting a kernel. Small tiles lose by filling no whole register tile, by
// reading their weights again and by many starts, and win by staying in the cache.
#pragma once

#include "passes/sequence/sequence.h"

double whole_task_ns(const Sequence *s, const Task *task); // untiled, with its weights
double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes);

typedef struct {
  int axis;
  int64_t rate;
  double trips;
} Slicing;
// The time for all of a task's bands, when a loop's working set comes to so many bytes. Its weights
// count apart, since only a loop's first trip finds them in memory.
double bands_ns(const Sequence *s, const Task *task, Slicing slicing, int64_t working_bytes);
// The same in a training step, whose weights are operands like any other.
// `all_bytes` is the working set with everything that each trip reads in full.
double training_bands_ns(const Sequence *s, const Task *task, Slicing slicing,
                         int64_t working_bytes, int64_t all_bytes);
