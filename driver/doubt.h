// How far rounding to codes may rightly take a run from the reference.
//
// A number near the middle of two codes may become either. Where the run saved those codes, the
// reference goes on from them and the doubt ends. Where a kernel kept them to itself, the doubt is
// carried on: each node that it reaches is evaluated again, as if every such tie had gone the other
// way.
#pragma once

#include "ir/evaluate.h"
#include "ir/plan.h"

typedef struct {
  const Tensor *other; // the tensor had the ties gone the other way; NULL where there is no doubt
  bool is_mixed;       // an element follows from many ties, so `other` gives only the errors' size
} Doubt;

typedef struct Doubts Doubts;

bool graph_rounds_activations(Graph *graph);

// A float on its way to a code may be off by `tolerance`, as any other may.
Doubts *doubts_new(const Graph *reference, const Plan *plan, double tolerance);
Doubt *doubts_about(const Doubts *doubts, const Value *value);
// Works out the doubts about a node's outputs.
void doubts_carry(const Doubts *doubts, const Evaluated *at);

// Of all that `expected` may rightly have been, the tensor that is nearest to `found`.
const Tensor *doubt_nearest(Context *cx, Doubt doubt, const Tensor *expected, const Tensor *found);
