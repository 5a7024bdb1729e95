// Scaled dot-product attention. Its decomposition is its definition.
#include "ir/descriptor.h"

#include <math.h>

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
  const Extent keys = k->shape.dims[k_rank - 2], width = v->shape.dims[v_rank - 1];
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
  return build_binary(b, OP_ADD, scores, build_widened(b, mask));
}

static Values decompose_attention(Builder *b, const Node *node) {
  const AttentionAttributes *how = &node->as.attention;
  Value *const *in = node->inputs.items;
  Value *k = build_widened(b, in[ATTENTION_K]);
  Value *scores = build_matmul(b, build_widened(b, in[ATTENTION_Q]),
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
  return build_narrowed_result(b, node,
                               build_matmul(b, weights, build_widened(b, in[ATTENTION_V])));
}

static void print_attention(const Node *node, Text *out) {
  const AttentionAttributes *how = &node->as.attention;
  text_print(out, " scale=%.17g%s%s", how->scale, how->causal ? " causal" : "",
             how->zero_nan ? " zero_nan" : "");
}

static int64_t attention_depth(const Node *node) {
  const Shape k = node_input(node, ATTENTION_K)->shape;
  return 2 * extent_largest(k.dims[k.rank - 2]);
}

static Reach attention_reach(const Node *node, int axis, int slot) {
  const int from_end = node_output(node, 0)->shape.rank - axis;
  if (from_end == 1 || (from_end == 2 && node->as.attention.causal)) return reach_none();
  return from_end == 2 && (slot == ATTENTION_K || slot == ATTENTION_V)
             ? reach_same(ALL_OF_IT)
             : reach_aligned(node, axis, slot);
}

static ProductForm attention_product(const Node *node) {
  return (ProductForm){.columns_axis = node_output(node, 0)->shape.rank - 1,
                       .weights_slot = ATTENTION_V,
                       .terms = (double)attention_depth(node),
                       .rounds = 1,
                       .reread_slots = 1U << ATTENTION_K | 1U << ATTENTION_V};
}

static Axes attention_mixed_axes(const Node *node, int slot) {
  const int rank = node_input(node, slot)->shape.rank;
  if (slot == ATTENTION_K) return axis_from_end(rank, 2) | axis_from_end(rank, 1);
  return axis_from_end(rank, slot == ATTENTION_V ? 2 : 1);
}

const Descriptor attention_descriptor = {
    .name = "attention",
    .slots = ATTENTION_INPUTS,
    .required = 3,
    .infer = infer_attention,
    .decompose = decompose_attention,
    .print = print_attention,
    .mixed_axes = attention_mixed_axes,
    .reach = attention_reach,
    .depth = attention_depth,
    .product = attention_product,
};
