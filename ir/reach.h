// Which positions of its inputs a node reads for some positions of its output, one axis at a time,
// and how to build the node for those positions alone. Tiling knows nothing else of primitives.
#pragma once

#include "ir/build.h"

typedef struct {
  int64_t first, end;
} Range;

enum { ALL_OF_IT = -1 };

// Output position p reads input positions from (p * scale + low) / divisor to
// (p * scale + high) / divisor, both rounded down. Those outside the input are padding.
typedef struct {
  int axis; // of the input, or ALL_OF_IT where every output position reads the whole
  int64_t scale, divisor, low, high;
} Reach;

// Whether ranges of output 0 along `axis` can be computed apart. A recurrent layer's can along
// time, if they are computed in order and each starts from the states that the last one ended in.
bool node_splits(const Node *node, int axis);
Reach node_reach(const Node *node, int axis, int slot); // where node_splits
Range reach_range(const Reach *reach, Range output);    // with the padding
Range range_within(Range range, int64_t extent);

// The node's outputs for `range`, from `inputs` that are each cut to their reach, less the padding.
Values build_range(Builder *b, const Node *node, int axis, Range range, Values inputs);
