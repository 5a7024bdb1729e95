// What `verify` needs of the tensors and the graph that it takes for right.
#pragma once

#include "ir/graph.h"

typedef struct {
  double relative; // L2; infinite where only one side is finite
  int64_t worst;   // the row-major position of the largest error; -1 if the shapes differ
  double found, expected;
} Difference;

const Tensor *reference_copy(Context *cx, const Tensor *tensor); // row-major, and the caller's
double reference_mean_square(const Tensor *expected);            // of its finite elements
// The error is relative to `expected`, or to elements of `least_mean_square` if those are larger.
Difference reference_compare(const Tensor *found, const Tensor *expected, double least_mean_square);

// Makes the graph compute in float32 wherever it has a 16-bit float. Returns false, and changes
// nothing, if it has none or reads the bits of one.
bool reference_widen(Graph *graph);
