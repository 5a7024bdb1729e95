// What the parts of the gradient pass share.
//
//   activity.c       finds the values that a wanted one feeds; no other gets a gradient
//   sweep.c          visits nodes last to first, and hands each one's gradient on to its inputs
//   patches.c        joins the gradients of a tensor's slices
//   rows.c           keeps a gather's gradient as a list of rows, through the views of a weight
//   cross_entropy.c  takes a log-softmax and the gather of its labels as one
//   heads.c          first puts the product before such a softmax on one axis of rows
//   softplus.c       takes the kinks that a softplus is spelled with as the smooth whole
//   control.c        branches and loops, which sweep copies of their regions
//   copy.c           makes those copies
//   missing.c        explains a wanted value that no gradient reached
#pragma once

#include "passes/gradient/gradient.h"

#define GRADIENT_RULE "gradient"

// The gradient of one slice of a tensor.
typedef struct {
  SliceAttributes slice;
  Value *gradient;
} Patch;
typedef VECTOR(Patch) Patches;

// What is known of one forward value. Its gradient is complete once its producer is visited.
typedef struct {
  bool is_active;   // a float that a wanted value feeds through floats
  bool was_reached; // it has had a gradient
  Gradient sum;
  Patches patches;  // besides the sum
  Value *successor; // what has replaced it, or NULL
} Tally;

typedef struct {
  Graph *graph;
  VECTOR(Tally *) tallies; // by value id
  Value *loss;
} Sweep;

Tally *tally_of(Sweep *s, const Value *value);
static inline bool is_active(Sweep *s, const Value *value) {
  return value && tally_of(s, value)->is_active;
}
// Marks the outputs of the nodes from `first` up to `end`, and all that their regions define.
void mark_active(Sweep *s, const Node *first, const Node *end_or_null);

// Adds to the gradient of `value`, if that is active and `more` is not NULL.
void add_gradient(Sweep *s, Builder *b, const Value *value, Value *more);
// Each ends a value's tally. The last gives one gradient for each output, or NULL for zero.
Gradient take_gradient(Sweep *s, Builder *b, const Value *value);
Value *take_dense(Sweep *s, Builder *b, const Value *value);
Value *const *take_outputs(Sweep *s, Builder *b, const Node *node);
// Visits `last` and the nodes before it, and builds their backward nodes with `b`.
void sweep_from(Sweep *s, Builder *b, Node *last_or_null);
// Removes a forward node in favour of values that were built just before it.
void replace_forward(Sweep *s, Node *node, Values replacements);

// The sum of the patches, each with zeros around it.
Value *build_patchwork(Builder *b, const Value *whole, Patches patches);
// The same rows as a gradient by the input of `view`. False if they are no rows of that.
bool rows_through_view(Builder *b, const Node *view, GradientRows *rows);
// As an int64 that does not count from the end.
Value *build_index_from_start(Builder *b, Value *index, Extent extent);
// The axis of a view's input that is exactly `axis` of its output, or -1.
int axis_before_view(const Node *view, int axis);
void flatten_heads(Graph *graph);
// Given the gradient by its output. False, having done nothing, unless the node ends one.
bool sweep_cross_entropy(Sweep *s, Builder *b, Node *node, Value *g);
Value *softplus_operand(const Node *node); // NULL unless it ends one
void sweep_control(Sweep *s, Builder *b, Node *node);

// Says why each of `by` that has no gradient has none, and fails where training would mislead.
// One behind a flat operation gets zeros.
void explain_missing(Sweep *s, Builder *b, Values by, Gradient *gradients);
