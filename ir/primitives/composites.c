// Pad, batch norm, softmax, normalize and attention. Their decompositions are their definitions.
#include "ir/descriptor.h"

#include <math.h>

// Half-precision values are too coarse for sums and variances, so those are taken in float32.
static Value *widened(Builder *b, Value *x) {
  return dtype_is_half(x->type) ? build_cast(b, x, TYPE_F32) : x;
}

static Values narrowed_result(Builder *b, const Node *node, Value *result) {
  return values_of_one(b->graph->cx, build_cast(b, result, node_output(node, 0)->type));
}

static Value *reciprocal_deviation(Builder *b, Value *variance, double epsilon) {
  return build_unary(b, OP_RECIPROCAL,
                     build_unary(b, OP_SQRT, build_with_number(b, OP_ADD, variance, epsilon)));
}

static void infer_pad(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  const PadAttributes *pad = &node->as.pad;
  expect_shape(cx, node_input(node, 1), x->type, SCALAR_SHAPE, "the fill");
  Shape shape = x->shape;
  if (pad->before.rank != shape.rank || pad->after.rank != shape.rank)
    fail(cx, "the padding does not have the rank of %s", shape_text(cx, shape));
  for (int axis = 0; axis < shape.rank; axis++) {
    if (pad->before.dims[axis] < 0 || pad->after.dims[axis] < 0)
      fail(cx, "the padding of axis %d is negative", axis);
    shape.dims[axis] = checked_add(cx, shape.dims[axis],
                                   checked_add(cx, pad->before.dims[axis], pad->after.dims[axis]));
  }
  signature_add(cx, out, x->type, shape);
}

static Values decompose_pad(Builder *b, const Node *node) {
  Value *x = node_input(node, 0), *fill = node_input(node, 1);
  for (int axis = x->shape.rank - 1; axis >= 0; axis--) {
    Value *before =
        build_broadcast(b, fill, shape_with(x->shape, axis, node->as.pad.before.dims[axis]));
    Value *after =
        build_broadcast(b, fill, shape_with(x->shape, axis, node->as.pad.after.dims[axis]));
    x = build_concat(b, VALUES(before, x, after), axis);
  }
  return values_of_one(b->graph->cx, x);
}

static void print_pad(const Node *node, Text *out) {
  text_print(out, " before=%s", shape_text(out->cx, node->as.pad.before));
}

static void infer_batch_norm(Context *cx, const Node *node, Signature *out) {
  static const char *const roles[] = {"the input", "the scale", "the shift", "the mean",
                                      "the variance"};
  const Value *x = node_input(node, 0);
  expect_axis(cx, x, 1);
  for (int slot = 0; slot < COUNT_OF(roles); slot++) {
    const Value *value = node_input(node, slot);
    expect_float(cx, value, roles[slot]);
    if (slot) expect_shape(cx, value, value->type, SHAPE(x->shape.dims[1]), roles[slot]);
  }
  signature_add(cx, out, x->type, x->shape);
}

static Values decompose_batch_norm(Builder *b, const Node *node) {
  Value *x = widened(b, node_input(node, 0)), *in[5];
  for (int slot = 1; slot < 5; slot++) in[slot] = build_cast(b, node_input(node, slot), x->type);
  Value *factor =
      build_binary(b, OP_MUL, in[1], reciprocal_deviation(b, in[4], node->as.normalize.epsilon));
  Value *offset = build_binary(b, OP_SUB, in[2], build_binary(b, OP_MUL, in[3], factor));
  Value *scaled = build_binary(b, OP_MUL, x, build_per_channel(b, factor, x));
  return narrowed_result(b, node, build_binary(b, OP_ADD, scaled, build_per_channel(b, offset, x)));
}

static void infer_softmax(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  expect_float(cx, x, "the input");
  expect_axis(cx, x, node->as.along.axis);
  signature_add(cx, out, x->type, x->shape);
}

static Values decompose_softmax(Builder *b, const Node *node) {
  const Axes axes = axis_bit(node->as.along.axis);
  Value *x = widened(b, node_input(node, 0));
  Value *shifted = build_binary(b, OP_SUB, x, build_reduce(b, OP_MAX, x, axes));
  Value *powers = build_unary(b, OP_EXP, shifted), *total = build_reduce(b, OP_ADD, powers, axes);
  return narrowed_result(b, node,
                         node->as.along.logarithm
                             ? build_binary(b, OP_SUB, shifted, build_unary(b, OP_LOG, total))
                             : build_binary(b, OP_DIV, powers, total));
}

static void infer_normalize(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, NORMALIZE_X);
  expect_float(cx, x, "the input");
  expect_axis(cx, x, node->as.normalize.first_axis);
  for (int slot = NORMALIZE_SCALE; slot <= NORMALIZE_SHIFT; slot++) {
    const char *role = slot == NORMALIZE_SCALE ? "the scale" : "the shift";
    expect_type(cx, node_input(node, slot), x->type, role);
    expect_broadcast(cx, node_input(node, slot), x->shape, role);
  }
  signature_add(cx, out, x->type, x->shape);
}

static Values decompose_normalize(Builder *b, const Node *node) {
  const NormalizeAttributes *how = &node->as.normalize;
  Value *x = widened(b, node_input(node, NORMALIZE_X));
  Value *scale = node_input(node, NORMALIZE_SCALE), *shift = node_input(node, NORMALIZE_SHIFT);
  const Axes axes = axes_between(how->first_axis, x->shape.rank);
  if (how->centered) x = build_binary(b, OP_SUB, x, build_mean(b, x, axes));
  Value *variance = build_mean(b, build_binary(b, OP_MUL, x, x), axes);
  x = build_binary(b, OP_MUL, x, reciprocal_deviation(b, variance, how->epsilon));
  if (scale) x = build_binary(b, OP_MUL, x, widened(b, scale));
  if (shift) x = build_binary(b, OP_ADD, x, widened(b, shift));
  return narrowed_result(b, node, x);
}

static void print_normalize(const Node *node, Text *out) {
  const NormalizeAttributes *how = &node->as.normalize;
  if (node->primitive == PRIM_NORMALIZE)
    text_print(out, " from=%d%s", how->first_axis, how->centered ? " centered" : "");
  text_print(out, " epsilon=%.17g", how->epsilon);
}

static void infer_attention(Context *cx, const Node *node, Signature *out) {
  const Value *q = node_input(node, ATTENTION_Q), *k = node_input(node, ATTENTION_K);
  const Value *v = node_input(node, ATTENTION_V), *mask = node_input(node, ATTENTION_MASK);
  expect_float(cx, q, "the query");
  expect_type(cx, k, q->type, "the key");
  expect_type(cx, v, q->type, "the value");
  const int rank = q->shape.rank, k_rank = k->shape.rank, v_rank = v->shape.rank;
  if (rank < 2 || k_rank < 2 || v_rank < 2 ||
      k->shape.dims[k_rank - 1] != q->shape.dims[rank - 1] ||
      k->shape.dims[k_rank - 2] != v->shape.dims[v_rank - 2])
    fail(cx, "the query %s, key %s and value %s do not fit together", shape_text(cx, q->shape),
         shape_text(cx, k->shape), shape_text(cx, v->shape));
  const int64_t keys = k->shape.dims[k_rank - 2], width = v->shape.dims[v_rank - 1];
  const Shape key_shape = shape_with(q->shape, rank - 2, keys);
  expect_broadcast(cx, k, key_shape, "the key");
  expect_broadcast(cx, v, shape_with(key_shape, rank - 1, width), "the value");
  expect_broadcast(cx, mask, shape_with(q->shape, rank - 1, keys), "the mask");
  if (mask && mask->type != TYPE_BOOL) expect_type(cx, mask, q->type, "the mask");
  signature_add(cx, out, q->type, shape_with(q->shape, rank - 1, width));
}

static Value *masked(Builder *b, Value *scores, Value *mask) {
  if (mask->type == TYPE_BOOL)
    mask = build_ternary(b, OP_SELECT, mask, build_number(b, scores->type, 0),
                         build_number(b, scores->type, -INFINITY));
  return build_binary(b, OP_ADD, scores, widened(b, mask));
}

static Values decompose_attention(Builder *b, const Node *node) {
  const AttentionAttributes *how = &node->as.attention;
  Value *const *in = node->inputs.items;
  Value *k = widened(b, in[ATTENTION_K]);
  Value *scores = build_matmul(b, widened(b, in[ATTENTION_Q]),
                               build_move_axis(b, k, k->shape.rank - 1, k->shape.rank - 2));
  const int last = scores->shape.rank - 1;
  scores = build_with_number(b, OP_MUL, scores, how->scale);
  if (in[ATTENTION_MASK]) scores = masked(b, scores, in[ATTENTION_MASK]);
  if (how->causal)
    scores = masked(b, scores,
                    build_binary(b, OP_LESS_EQUAL, build_iota(b, 2, 1, scores->shape.dims[last]),
                                 build_iota(b, 2, 0, scores->shape.dims[last - 1])));
  Value *weights = build_softmax(b, scores, last, false);
  if (how->zero_nan)
    weights = build_ternary(b, OP_SELECT, build_unary(b, OP_IS_NAN, weights),
                            build_number(b, weights->type, 0), weights);
  return narrowed_result(b, node, build_matmul(b, weights, widened(b, in[ATTENTION_V])));
}

static void print_attention(const Node *node, Text *out) {
  const AttentionAttributes *how = &node->as.attention;
  text_print(out, " scale=%.17g%s%s", how->scale, how->causal ? " causal" : "",
             how->zero_nan ? " zero_nan" : "");
}

static int64_t attention_depth(const Node *node) {
  const Shape k = node_input(node, ATTENTION_K)->shape;
  return 2 * k.dims[k.rank - 2];
}

const Descriptor pad_descriptor = {"pad", 2, 2, infer_pad, NULL, decompose_pad, print_pad};
const Descriptor batch_norm_descriptor = {
    "batch_norm", 5, 5, infer_batch_norm, NULL, decompose_batch_norm, print_normalize};
const Descriptor softmax_descriptor = {
    "softmax", 1, 1, infer_softmax, NULL, decompose_softmax, axis_attributes_print};
const Descriptor normalize_descriptor = {
    "normalize", NORMALIZE_INPUTS, 1, infer_normalize, NULL, decompose_normalize, print_normalize};
const Descriptor attention_descriptor = {
    "attention",     ATTENTION_INPUTS, 3, infer_attention, NULL, decompose_attention,
    print_attention, attention_depth};
