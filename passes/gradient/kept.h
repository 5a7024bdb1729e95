// The passes that lessen what a training step keeps for its backward pass, at next to no cost in
// time. The first two run once the epilogues are settled, and the last once maps are joined.
#pragma once

#include "ir/target.h"

// Has the backward pass compute a map again, within its own loops, from tensors that it keeps
// anyway.
void redo_maps(Graph *graph, const Target *target);
// Where the backward pass reads a float tensor only to compare it, as a ReLU's gradient does, has
// the forward pass make the comparison, so that a quarter of the bytes is kept.
void keep_masks(Graph *graph, const Target *target);
// Copies a slice of a gradient that is read long after the others.
void copy_out_parts(Graph *graph, const Target *target);

static inline bool is_worth_not_keeping(const Value *value) {
  enum { LEAST_BYTES = 16 << 10 };
  return value_bytes(value) >= LEAST_BYTES;
}
