// What the descriptors' `gradient` entries are built from. Throughout, `g` is the loss's gradient
// by a result.
#pragma once

#include "ir/descriptor.h"

// Undoes a broadcast from `shape`: the sum of `g` over the axes that it repeats along.
Value *build_sum_to(Builder *b, Value *g, Shape shape);
// `x` without the repetition, if it is a broadcast. Work on that is done once for all the repeats.
Value *value_unbroadcast(Value *x);

// The gradient by operand `by` of y = op(operands), for a float operation other than a cast. All
// the values broadcast together, and the result is not summed. NULL where it is zero everywhere.
Value *build_derivative(Builder *b, ScalarOp op, Values operands, Value *y, Value *g, int by);
// The same for y = activation(x). A ReLU, a clamp, a sigmoid and a tanh read only `y`.
Value *build_activation_gradient(Builder *b, Activation activation, Value *x, Value *y, Value *g);
// The same for y = softmax(x) along an axis.
Value *build_softmax_gradient(Builder *b, Value *y, Value *g, int axis);
// The gradient by the second factor of matmul(x, weights).
Value *build_weight_gradient(Builder *b, Value *x, Value *weights, Value *g);

Value *build_indicator(Builder *b, Value *x, Value *y); // 1 where they are equal, in their type

// A product's gradient divides by no zero if its factors of zero are counted instead of multiplied.
Value *build_is_zero(Builder *b, Value *x); // 1 or 0, in the type of `x`
Value *build_zero_as_one(Builder *b, Value *x);
// The product of all factors but `x`, from the product of those that are not zero and the count of
// those that are.
Value *build_other_factors(Builder *b, Value *x, Value *nonzero_product, Value *zeros);
