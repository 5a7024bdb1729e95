// Estimates of time: arithmetic at the target's rate, data at the rate of the cache that holds it,
// and a price for starting a kernel. Small tiles lose by filling no whole register tile, by reading
// their weights again and by many starts, and win by staying in the cache.
#pragma once

#include "passes/sequence/sequence.h"

typedef struct {
  int axis;
  int64_t rate;
  double trips;
} Slicing;

// What a loop's trips keep in the caches, in bytes.
typedef struct {
  int64_t bands;   // and halos
  int64_t weights; // that every trip reads
  int64_t wholes;  // the other tensors that every trip reads or writes in full
} Footprint;

double whole_task_ns(const Sequence *s, const Task *task);
double bands_ns(const Sequence *s, const Task *task, Slicing slicing,
                Footprint held); // all of them
double transfer_ns(const Speeds *speeds, double bytes, int64_t working_bytes);
bool rereads_weights(const Task *task, int axis);
// What the products that make floats of bytes save, beside products of floats.
double narrow_gain_ns(Graph *graph, const Target *target);

// training_cost.c: what the first two come to in a training step.
double training_task_ns(const Sequence *s, const Task *task);
double training_bands_ns(const Sequence *s, const Task *task, Slicing slicing, Footprint held);
