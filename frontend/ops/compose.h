// Compositions of primitives that several families of operators use.
#pragma once

#include "frontend/ops/arguments.h"
#include "ir/shorthand.h"

// A constant that an operator fills in, such as the weights of a Resize. Fails when it is larger
// than folding would allow.
Tensor *table_tensor(Context *cx, DType type, Shape shape);
static inline void table_put(const Tensor *table, int64_t position, double number) {
  tensor_set(table, position, scalar_of(table->type, number));
}

// The product of the extents from axis `first` up to `end`.
Extent extent_between(const Value *x, int first, int end);
Value *flattened(Builder *b, Value *x);
// The same elements with one axis as two, of `outer` and `inner` elements.
Value *split_axis(Builder *b, Value *x, int axis, Extent outer, Extent inner);
// `x` with axes of extent 1 around its own, so that its first is at `axis` among `rank`.
Value *placed_at(Builder *b, Value *x, int axis, int rank);
// Pads with a constant. Negative amounts crop.
Value *padded(Builder *b, Value *x, Shape before, Shape after, Value *fill);
// One axis cut, or extended with `fill`, to `extent`.
Value *fitted(Builder *b, Value *x, int axis, Extent extent, double fill);

// Gathers along one axis; a view when the indices are constant and evenly spaced.
Value *take(Builder *b, Value *x, int axis, Value *indices);
// Returns the indices, having noted their course for tiling, unless that has no divisor.
Value *on_course(Builder *b, Value *indices, Course course);
// Gathers along each axis whose list of positions is not NULL, in one step.
Value *take_each_axis(Builder *b, Value *x, Value *const positions[MAX_RANK]);
// The index of every axis for GatherElements: `indices` along `axis`, and one's own elsewhere.
Values element_indices(Builder *b, Value *indices, int axis);
// Folds int64 positions into [0, extent) as mirrors at both ends would. A mirror stands on the last
// element, or just past it when `repeat_edge`.
Value *reflected(Builder *b, Value *positions, Extent extent, bool repeat_edge);

// NumPy's product, in which either operand may be a vector.
Value *matrix_product(Builder *b, Value *x, Value *y);
// A parameter of a loop's body with the type and shape of `state`, or of one of `stack`'s rows.
Value *state_parameter(Builder *body, const Value *state);
Value *row_parameter(Builder *body, const Value *stack);
