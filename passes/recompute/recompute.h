// Recomputation: a tensor is dropped and computed again later, so that it need not be held between.
//
// In a training step many tensors wait at once, and ladder.h drops them by cost. In inference
// that alone saves nothing, since the tensor is whole again when it is repeated. But the repeated
// nodes lie next to their reader, where tiling can run them together a band at a time. It is not
// sure to pay, so each way of doing it is a variant: a copy of the graph, which tiling prices like
// the graph itself.
#pragma once

#include "ir/target.h"

// The graph as given; with attention's queries deferred; and from the third on, with long-lived
// tensors recomputed too, under one more halving each. A training step has rungs instead. Tuning
// files hold these numbers.
enum { VARIANT_NONE, VARIANT_DEFERRED, VARIANT_RECOMPUTED, VARIANT_FIRST_RUNG = 16 };
enum {
  VARIANT_LOOSENED = 8
}; // added to those of an inference that passes/loosen has gone over first
enum { VARIANT_LATE_GRADIENT = 1000 }; // added to those of a step whose largest gradient is put off

typedef struct {
  int number;
  Graph *graph;
} Variant;
typedef VECTOR(Variant) Variants;

// Those that differ from the graph and from each other. Neither call changes `graph`.
Variants variants_list(Graph *graph, const Target *target);
Variants variants_unloosened(Graph *graph, const Target *target);       // of an inference
Graph *variant_rebuild(Graph *graph, const Target *target, int number); // NULL if it has none such
bool variant_recomputes(Variant variant);
