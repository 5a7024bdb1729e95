// Reverse-mode differentiation of a Graph.
#pragma once

#include "ir/build.h"

// The gradient of a gather: zeros, with `rows` added where the same gather would read. That is
// build_scatter(b, OP_ADD, zeros, axis, indices, rows). An index may repeat, or count from the end.
typedef struct {
  int axis;
  Values indices;
  Value *rows;
} GradientRows;

// The sum of a tensor and some lists of rows. With neither, the loss does not depend on the value.
typedef struct {
  Value *dense; // in the value's type and shape, or NULL
  VECTOR(GradientRows) rows;
} Gradient;

static inline bool gradient_is_zero(const Gradient *gradient) {
  return !gradient->dense && gradient->rows.count == 0;
}

// Builds the backward pass of `loss`, a float of one element, before the yield of the graph's body,
// or at its end while it has none. Returns a gradient for each of `by`, the body's parameters.
//
// Forward nodes may be replaced by others that compute the same, so a caller reads the loss again
// from `*loss`, and any other forward value from a node that uses it. What no gradient turns out to
// need is left for graph_remove_dead, once the caller has used the results.
// Fails, naming the node, where the loss depends on one of `by` through what has no gradient.
Gradient *differentiate(Graph *graph, Value **loss, Values by);

// Has each node whose readers are all slices compute only what they read: any node, or only those
// on the way to a product. It comes before differentiating.
typedef enum { TRIM_ALL, TRIM_FOR_PRODUCTS } TrimScope;
void trim_unread(Graph *graph, TrimScope scope);

// The whole gradient of `value` as one tensor.
Value *build_dense_gradient(Builder *b, const Value *value, const Gradient *gradient);
