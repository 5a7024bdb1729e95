// Which positions of its inputs a node reads for some positions of its output, one axis at a time,
// and how to build the node for those positions alone. Tiling knows nothing else of primitives.
#pragma once

#include "ir/build.h"

typedef struct {
  Extent first, end;
} Range;

static inline Extent range_length(Range range) { return extent_sub(range.end, range.first); }

enum { ALL_OF_IT = -1, UNSPLITTABLE = -2, SUMMED_OVER = -3, CARRIED_OVER = -4 };

// A node is cut along an axis of output 0, or along an axis of the terms that it sums. The latter
// are numbered from here.
enum { FIRST_SUMMED_AXIS = MAX_RANK, CUT_AXES = 2 * MAX_RANK };
static inline bool axis_is_summed(int axis) { return axis >= FIRST_SUMMED_AXIS; }

// A node's one output as an addend plus terms, which can be taken a range at a time.
enum { NO_ADDEND = -1 };
typedef struct {
  Shape terms;       // how many there are along each axis; 1 where there is nothing to cut
  int addend_slot;   // the input, present or not, that it adds to and may overwrite; or NO_ADDEND
  ScalarOp combine;  // with NO_ADDEND: what joins the results of two ranges
  bool needs_finish; // the output is not the total, but what build_finished_sum makes of that
} Summation;

// Output position p reads input positions from (p * scale + low) / divisor to
// (p * scale + high) / divisor, both rounded down. Those outside the input are padding. The
// scale and the divisor vary only in a reshape, for an axis such as batch*length.
typedef struct {
  int axis; // of the input, or ALL_OF_IT where every output position reads the whole
  Extent scale, divisor, low, high;
} Reach;

// Whether ranges of output 0 along `axis` can be computed apart. A recurrent layer's can along
// time, if they are computed in its order and each starts from the states that the last one ended
// in.
bool node_splits(const Node *node, int axis);
Summation node_summation(Context *cx, const Node *node); // with no axes if it is none
// Where node_splits, or along an axis with several terms.
Reach node_reach(const Node *node, int axis, int slot);
Value *node_operand(const Node *node, int axis,
                    int slot); // what that reach is in: the input, usually
// The axis of an output that follows the cut one, SUMMED_OVER, CARRIED_OVER, or UNSPLITTABLE.
int node_output_axis(const Node *node, int axis, int output);
Range reach_range(const Reach *reach, Range output); // with the padding
Range range_within(Range range, Extent extent);

// The node's outputs for `range`, from `inputs` that are each cut to their reach, less the padding.
// Along a summed axis that is the addend among the inputs, plus those terms.
Values build_range(Builder *b, const Node *node, int axis, Range range, Values inputs);
Value *build_finished_sum(Builder *b, const Node *node, Value *total); // adds a bias and the like

// The reaches that descriptors share. Position p reads just position p of the input's `axis`:
static inline Reach reach_same(int axis) { return (Reach){axis, 1, 1, 0, 0}; }
static inline Reach reach_none(void) { return reach_same(UNSPLITTABLE); }
static inline Reach reach_same_if(bool splits, int axis) {
  return splits ? reach_same(axis) : reach_none();
}
static inline bool reach_keeps_positions(const Reach *reach) {
  return reach->scale == 1 && reach->divisor == 1 && reach->low == 0 && reach->high == 0;
}
// For an input whose last axes line up with the output's, and which may be broadcast.
Reach reach_aligned(const Node *node, int axis, int slot);
// For a node that works along `as.along.axis`, and splits along any other.
Reach reach_across_axis(const Node *node, int axis, int slot);
