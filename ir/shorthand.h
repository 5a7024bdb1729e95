// Short names for the builder's elementwise operations, so that code reads like its formula.
#pragma once

#include "ir/build.h"

static inline Value *add(Builder *b, Value *x, Value *y) { return build_binary(b, OP_ADD, x, y); }
static inline Value *sub(Builder *b, Value *x, Value *y) { return build_binary(b, OP_SUB, x, y); }
static inline Value *mul(Builder *b, Value *x, Value *y) { return build_binary(b, OP_MUL, x, y); }
static inline Value *divide(Builder *b, Value *x, Value *y) {
  return build_binary(b, OP_DIV, x, y);
}
static inline Value *less(Builder *b, Value *x, Value *y) { return build_binary(b, OP_LESS, x, y); }
static inline Value *at_most(Builder *b, Value *x, Value *y) {
  return build_binary(b, OP_LESS_EQUAL, x, y);
}
static inline Value *equal(Builder *b, Value *x, Value *y) {
  return build_binary(b, OP_EQUAL, x, y);
}
static inline Value *choose(Builder *b, Value *condition, Value *x, Value *y) {
  return build_ternary(b, OP_SELECT, condition, x, y);
}
// Logical and, where NULL stands for true.
static inline Value *both(Builder *b, Value *x, Value *y) {
  return !x ? y : !y ? x : build_binary(b, OP_BIT_AND, x, y);
}

// A scalar of the type that `x` has.
static inline Value *like(Builder *b, const Value *x, double number) {
  return build_number(b, x->type, number);
}
static inline Value *integer(Builder *b, int64_t number) {
  return build_scalar(b, TYPE_I64, (Scalar){.i = number});
}
static inline Value *size_value(Builder *b, Extent extent) {
  return build_extent(b, TYPE_I64, extent);
}
static inline Value *offset_by(Builder *b, Value *x, double term) {
  return term == 0 ? x : build_with_number(b, OP_ADD, x, term);
}
static inline Value *scaled_by(Builder *b, Value *x, double factor) {
  return factor == 1 ? x : build_with_number(b, OP_MUL, x, factor);
}
static inline Value *clamped(Builder *b, Value *x, double low, double high) {
  return build_ternary(b, OP_CLAMP, x, like(b, x, low), like(b, x, high));
}
static inline Value *within(Builder *b, Value *x, double low, double high) {
  Value *high_enough = at_most(b, like(b, x, low), x);
  return both(b, high_enough, at_most(b, x, like(b, x, high)));
}
// The same two, up to a size.
static inline Value *clamped_to_extent(Builder *b, Value *x, double low, Extent high) {
  Value *lowest = like(b, x, low);
  return build_ternary(b, OP_CLAMP, x, lowest, build_extent(b, x->type, high));
}
static inline Value *within_extent(Builder *b, Value *x, double low, Extent high) {
  Value *high_enough = at_most(b, like(b, x, low), x);
  return both(b, high_enough, at_most(b, x, build_extent(b, x->type, high)));
}
static inline Value *zero_unless(Builder *b, Value *condition, Value *x) {
  return condition ? choose(b, condition, x, like(b, x, 0)) : x;
}
// Where the divisor is zero, `x` stays as it is.
static inline Value *divide_unless_zero(Builder *b, Value *x, Value *divisor) {
  return divide(b, x, choose(b, build_cast(b, divisor, TYPE_BOOL), divisor, like(b, x, 1)));
}
// A scalar.
static inline Value *any_true(Builder *b, Value *x) {
  return build_reshape(b, build_reduce(b, OP_MAX, x, axes_between(0, x->shape.rank)), SCALAR_SHAPE);
}
// The running total of a sum that starts as NULL.
static inline Value *accumulate(Builder *b, Value *total, Value *term) {
  return total ? add(b, total, term) : term;
}

// Turns each pair along `axis`, whose extent is 2. A view swaps its members, so this is one map.
static inline Value *rotated_pairs(Builder *b, Value *x, int axis, Value *cosine, Value *sine) {
  Value *signs = build_cast(b, build_ints(b, (int64_t[]){-1, 1}, 2), x->type);
  signs = build_reshape(b, signs, shape_with(shape_filled(x->shape.rank, 1), axis, 2));
  Value *across = mul(b, mul(b, build_flip(b, x, axis), signs), sine);
  return add(b, mul(b, x, cosine), across);
}

// Half precision rounds too much for a formula of several steps, which is computed in float32.
static inline Value *widened(Builder *b, Value *x) {
  return dtype_is_half(x->type) ? build_cast(b, x, TYPE_F32) : x;
}
// The same, with integers as float64.
static inline Value *as_real(Builder *b, Value *x) {
  return dtype_is_float(x->type) ? widened(b, x) : build_cast(b, x, TYPE_F64);
}
