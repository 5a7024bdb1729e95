// Dropout in a training step. Whether an element is kept is a hash of the key and its position, so
// the mask is never stored: the gradient is the same dropout once more. Positions are constants,
// so tiles and threads cannot change them.
#include "ir/descriptor.h"
#include "ir/shorthand.h"

#include <math.h>

enum { DROPOUT_X, DROPOUT_KEY, DROPOUT_RATIO, DROPOUT_INPUTS };

static void infer_dropout(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, DROPOUT_X);
  expect_float(cx, x, "the input");
  expect_shape(cx, node_input(node, DROPOUT_KEY), TYPE_U32, SHAPE(2), "the key");
  expect_shape(cx, node_input(node, DROPOUT_RATIO), x->type, SCALAR_SHAPE, "the ratio");
  signature_add(cx, out, x->type, x->shape);
}

// `start` plus a large odd multiple of each element's row-major position at the largest sizes. The
// positions are the sum of two small tables, and `start` comes between so that those do not fold.
static Value *counters_from(Builder *b, Value *start, Shape shape) {
  const uint32_t spacing = 0x9E3779B9;
  const Shape largest = shape_largest(shape);
  const double most_inner = sqrt((double)shape_largest_count(shape));
  Value *outer = NULL, *inner = NULL;
  int64_t stride = 1;
  for (int axis = shape.rank - 1; axis >= 0; stride *= shape_number(&largest, axis--)) {
    Value *steps = build_cast(b, build_iota(b, shape.rank, axis, shape.dims[axis]), TYPE_U32);
    steps = scaled_by(b, steps, (uint32_t)stride * spacing);
    const bool is_inner =
        !outer && (!inner || (double)(stride * shape_number(&largest, axis)) <= most_inner);
    Value **table = is_inner ? &inner : &outer;
    *table = accumulate(b, *table, steps);
  }
  return accumulate(b, outer, accumulate(b, inner, start));
}

static Value *xor_shifted(Builder *b, Value *x, int distance) {
  return build_binary(b, OP_BIT_XOR, x, build_with_number(b, OP_SHIFT_RIGHT, x, distance));
}

// The two rounds of MurmurHash3's finaliser, with half of the key before each. Words of 32 bits
// vectorise as floats do. Only the upper ones are used, which its last shift would hardly change.
static Value *draw_bits(Builder *b, Value *key, Shape shape) {
  Value *x = counters_from(b, build_pick(b, key, 0, 0), shape);
  x = scaled_by(b, xor_shifted(b, x, 16), 0x85EBCA6B);
  x = add(b, x, build_pick(b, key, 0, 1));
  return scaled_by(b, xor_shifted(b, x, 13), 0xC2B2AE35);
}

static Values decompose_dropout(Builder *b, const Node *node) {
  enum { BITS = 24 }; // that a float32 holds exactly
  Value *x = widened(b, node_input(node, DROPOUT_X));
  Value *ratio = widened(b, node_input(node, DROPOUT_RATIO));
  Value *drawn = draw_bits(b, node_input(node, DROPOUT_KEY), x->shape);
  drawn = build_with_number(b, OP_SHIFT_RIGHT, drawn, 32 - BITS);
  Value *is_kept = at_most(b, build_cast(b, scaled_by(b, ratio, 1 << BITS), TYPE_U32), drawn);
  Value *scale = build_unary(b, OP_RECIPROCAL, sub(b, like(b, ratio, 1), ratio));
  return build_narrowed_result(b, node, zero_unless(b, is_kept, mul(b, x, scale)));
}

static bool dropout_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  if (gradients->wanted[DROPOUT_RATIO]) return false;
  gradients->of_inputs[DROPOUT_X] = build_dropout(
      b, gradients->of_outputs[0], node_input(node, DROPOUT_KEY), node_input(node, DROPOUT_RATIO));
  return true;
}

const Descriptor dropout_descriptor = {
    .name = "dropout",
    .slots = DROPOUT_INPUTS,
    .required = DROPOUT_INPUTS,
    .infer = infer_dropout,
    .decompose = decompose_dropout,
    .gradient = dropout_gradient,
};

Value *build_dropout(Builder *b, Value *x, Value *key, Value *ratio) {
  return build_node(b, PRIM_DROPOUT, &(Attributes){0}, VALUES(x, key, ratio)).items[0];
}
