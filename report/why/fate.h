// What one plan makes of one of the model's tensors.
#pragma once

#include "ir/plan.h"

enum { NO_STEP = -1 };
typedef VECTOR(const Step *) Steps;

// The time that a tensor, or a band of it, spends in one buffer, which others may have before or
// after it.
typedef struct {
  const Buffer *buffer;
  const Value *value;   // the most of it that lies there at once
  int first, last;      // the steps at which it is alive
  Steps reads;          // in order
  const Value *read_as; // what the last of them reads: the tensor, a view of it, or a larger one
  int before_peak, after_peak; // its nearest uses, which may be the peak's own step, or NO_STEP
} Stay;
typedef VECTOR(Stay) Stays;

// A tensor that is never stored has neither wholes nor bands.
typedef struct {
  // The one asked about, unless that is a view of which nothing is left: then what it looks at.
  const Value *tensor;
  Stays wholes; // more than one if it is copied or computed again
  Stays bands;
} Fate;

// `tensor` is a value of the imported graph, and no constant.
Fate fate_of(const Plan *plan, const Value *tensor);
bool fate_is_in_arena(const Fate *fate);
const Value *fate_largest_band(const Fate *fate); // it must have one

// The steps that compute, or begin a loop or a branch, for any of these ONNX nodes.
Steps steps_doing(const Plan *plan, Origins origins);
Steps steps_doing_one(const Plan *plan, const Origin *origin_or_null);
Steps steps_touching(const Plan *plan, const Buffer *buffer);
bool step_is_copy(const Step *step); // that the planner added, where bytes could not be shared
bool node_does_work_of(const Node *node, const Origin *origin);
