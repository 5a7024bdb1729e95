// Scaled dot-product attention and its gradient. Their decompositions are their definitions.
#include "ir/gradient.h"
#include "ir/shorthand.h"

#include <math.h>

static int scale_slot(int slot) { return slot - ATTENTION_K + ATTENTION_K_SCALE; }

static bool is_narrow(const Node *node, int slot) {
  return node_input(node, slot)->type != node_input(node, ATTENTION_Q)->type;
}

// Whether the input has a row for each key.
static bool follows_keys(int slot) { return slot != ATTENTION_Q && slot != ATTENTION_MASK; }

static Shape result_shape(Context *cx, const Node *node) {
  const Value *q = node_input(node, ATTENTION_Q), *k = node_input(node, ATTENTION_K);
  const Value *v = node_input(node, ATTENTION_V), *mask = node_input(node, ATTENTION_MASK);
  expect_float(cx, q, "the query");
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
  return shape_with(q->shape, rank - 1, width);
}

static void expect_readable(Context *cx, const Node *node, int slot, const char *role) {
  const Value *x = node_input(node, slot), *scale = node_input(node, scale_slot(slot));
  const DType computed = node_input(node, ATTENTION_Q)->type;
  if (scale && computed != TYPE_F64) {
    expect_type(cx, x, TYPE_I8, role);
    expect_shape(cx, scale, TYPE_F32, shape_with(x->shape, x->shape.rank - 1, 1), "the scale");
  } else if (computed != TYPE_F32 || !dtype_is_half(x->type)) {
    expect_type(cx, x, computed, role);
  }
}

static void infer_attention(Context *cx, const Node *node, Signature *out) {
  signature_add(cx, out, node_input(node, ATTENTION_Q)->type, result_shape(cx, node));
  expect_readable(cx, node, ATTENTION_K, "the key");
  expect_readable(cx, node, ATTENTION_V, "the value");
}

// The numbers that K or V stands for.
static Value *read_wide(Builder *b, const Node *node, int slot) {
  Value *x = node_input(node, slot);
  if (x->type != TYPE_I8) return build_widened(b, x);
  return mul(b, build_cast(b, x, TYPE_F32), node_input(node, scale_slot(slot)));
}

static Value *transposed(Builder *b, Value *x) {
  return build_move_axis(b, x, x->shape.rank - 1, x->shape.rank - 2);
}

static Value *masked(Builder *b, Value *scores, Value *mask) {
  if (mask->type == TYPE_BOOL)
    mask = build_ternary(b, OP_SELECT, mask, build_number(b, scores->type, 0),
                         build_number(b, scores->type, -INFINITY));
  return build_binary(b, OP_ADD, scores, build_widened(b, mask));
}

static Value *seen_keys(Builder *b, const AttentionAttributes *how, Shape scores) {
  Value *key = build_iota(b, 2, 1, scores.dims[scores.rank - 1]);
  Value *newest = build_iota(b, 2, 0, scores.dims[scores.rank - 2]);
  if (how->past != 0) newest = add(b, newest, build_extent(b, TYPE_I64, how->past));
  Value *seen = build_binary(b, OP_LESS_EQUAL, key, newest);
  if (!how->window) return seen;
  Value *recent = build_binary(b, OP_LESS, offset_by(b, newest, -(double)how->window), key);
  return build_binary(b, OP_BIT_AND, seen, recent);
}

static Value *attention_weights(Builder *b, const Node *node) {
  const AttentionAttributes *how = &node->as.attention;
  Value *const *in = node->inputs.items;
  Value *k = read_wide(b, node, ATTENTION_K);
  Value *scores = build_matmul(b, build_widened(b, in[ATTENTION_Q]), transposed(b, k));
  const int last = scores->shape.rank - 1;
  scores = build_with_number(b, OP_MUL, scores, how->scale);
  if (how->cap > 0)
    scores = scaled_by(b, build_unary(b, OP_TANH, scaled_by(b, scores, 1 / how->cap)), how->cap);
  if (in[ATTENTION_MASK]) scores = masked(b, scores, in[ATTENTION_MASK]);
  if (how->causal) scores = masked(b, scores, seen_keys(b, how, scores->shape));
  Value *weights = build_softmax(b, scores, last, false);
  if (how->zero_nan)
    weights = build_ternary(b, OP_SELECT, build_unary(b, OP_IS_NAN, weights),
                            build_number(b, weights->type, 0), weights);
  return weights;
}

static Values decompose_attention(Builder *b, const Node *node) {
  Value *weights = attention_weights(b, node);
  Value *v = read_wide(b, node, ATTENTION_V);
  return build_narrowed_result(b, node, build_matmul(b, weights, v));
}

typedef struct {
  Value *by[ATTENTION_INPUTS]; // each with all the leading axes
} InputGradients;

static InputGradients spell_out_gradients(Builder *b, const Node *node, Value *dy) {
  Value *const *in = node->inputs.items;
  Value *weights = attention_weights(b, node);
  Value *by_weights = build_matmul(b, dy, transposed(b, in[ATTENTION_V]));
  Value *by_scores = build_softmax_gradient(b, weights, by_weights, dy->shape.rank - 1);
  Value *scaled = scaled_by(b, by_scores, node->as.attention.scale);
  InputGradients g = {.by[ATTENTION_MASK] = by_scores};
  g.by[ATTENTION_Q] = build_matmul(b, scaled, in[ATTENTION_K]);
  g.by[ATTENTION_K] = build_matmul(b, transposed(b, scaled), in[ATTENTION_Q]);
  g.by[ATTENTION_V] = build_matmul(b, transposed(b, weights), dy);
  return g;
}

// The gradient by a mask is as large as the scores, so then nothing is gained by hiding those.
static bool differentiate_attention(Builder *b, const Node *node, const Gradients *gradients) {
  Value *const *in = node->inputs.items;
  Value *dy = gradients->of_outputs[0];
  if (!attention_is_plain(&node->as.attention) || is_narrow(node, ATTENTION_K) ||
      is_narrow(node, ATTENTION_V))
    return false;
  InputGradients g = {0};
  if (gradients->wanted[ATTENTION_MASK]) {
    g = spell_out_gradients(b, node, dy);
  } else {
    const Values outputs = build_node(
        b, PRIM_ATTENTION_GRADIENT, &node->as,
        VALUES(in[ATTENTION_Q], in[ATTENTION_K], in[ATTENTION_V], in[ATTENTION_MASK], dy));
    for (int slot = 0; slot < outputs.count; slot++) g.by[slot] = outputs.items[slot];
  }
  for (int slot = 0; slot < ATTENTION_INPUTS; slot++)
    if (gradients->wanted[slot])
      gradients->of_inputs[slot] = build_sum_to(b, g.by[slot], in[slot]->shape);
  return true;
}

static void print_attention(const Node *node, Text *out) {
  const AttentionAttributes *how = &node->as.attention;
  text_print(out, " scale=%.17g%s%s", how->scale, how->causal ? " causal" : "",
             how->zero_nan ? " zero_nan" : "");
  if (how->past != 0) text_print(out, " past=%s", extent_text(out->cx, how->past));
  if (how->window) text_print(out, " window=%lld", (long long)how->window);
  if (how->cap > 0) text_print(out, " cap=%.17g", how->cap);
}

static void map_attention(Attributes *as, const ExtentMap *map) {
  extent_map(&as->attention.past, map);
  extent_map(&as->attention.whole_queries, map);
  extent_map(&as->attention.first_query, map);
}

static int64_t attention_depth(const Node *node) {
  const Shape k = node_input(node, ATTENTION_K)->shape;
  return 2 * extent_largest(k.dims[k.rank - 2]);
}

// A causal band must know where it starts. Along a fixed axis, one node serves many trips.
static Reach attention_reach(const Node *node, int axis, int slot) {
  const Shape *y = &node_output(node, 0)->shape;
  const int from_end = y->rank - axis;
  if (from_end == 1 ||
      (from_end == 2 && node->as.attention.causal && !extent_varies(y->dims[axis])))
    return reach_none();
  return from_end == 2 && follows_keys(slot) ? reach_same(ALL_OF_IT)
                                             : reach_aligned(node, axis, slot);
}

static Values cut_attention(Builder *b, const Node *node, int axis, Range range, Values inputs) {
  const Shape *y = &node_output(node, 0)->shape;
  Attributes as = node->as;
  AttentionAttributes *how = &as.attention;
  if (axis == y->rank - 2 && how->whole_queries == 0) how->whole_queries = y->dims[axis];
  if (axis == y->rank - 2 && how->causal) {
    how->past = extent_add(how->past, range.first);
    how->first_query = extent_add(how->first_query, range.first);
  }
  return build_node(b, node->primitive, &as, inputs);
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
  return axis_from_end(rank, follows_keys(slot) ? 2 : 1);
}

const Descriptor attention_descriptor = {
    .name = "attention",
    .slots = ATTENTION_SCALED_INPUTS,
    .required = 3,
    .infer = infer_attention,
    .decompose = decompose_attention,
    .print = print_attention,
    .mixed_axes = attention_mixed_axes,
    .map_extents = map_attention,
    .gradient = differentiate_attention,
    .reach = attention_reach,
    .cut = cut_attention,
    .depth = attention_depth,
    .product = attention_product,
};

static void infer_gradient(Context *cx, const Node *node, Signature *out) {
  const Value *q = node_input(node, ATTENTION_Q), *dy = node_input(node, ATTENTION_DY);
  const Shape result = result_shape(cx, node), k = node_input(node, ATTENTION_K)->shape;
  expect_type(cx, node_input(node, ATTENTION_K), q->type, "the key");
  expect_type(cx, node_input(node, ATTENTION_V), q->type, "the value");
  if (!dy) fail(cx, "the gradient by the result is missing");
  expect_shape(cx, dy, q->type, result, "the gradient by the result");
  signature_add(cx, out, q->type, q->shape);
  signature_add(cx, out, q->type, shape_with(q->shape, result.rank - 2, k.dims[k.rank - 2]));
  signature_add(cx, out, q->type, shape_with(result, result.rank - 2, k.dims[k.rank - 2]));
}

static Values decompose_gradient(Builder *b, const Node *node) {
  const InputGradients g = spell_out_gradients(b, node, node_input(node, ATTENTION_DY));
  Values outputs = {0};
  for (int slot = ATTENTION_Q; slot <= ATTENTION_V; slot++)
    PUSH(b->graph->cx, &outputs, g.by[slot]);
  return outputs;
}

static Reach gradient_reach(const Node *node, int axis, int slot) {
  return axis < node_output(node, 0)->shape.rank - 2 ? reach_aligned(node, axis, slot)
                                                     : reach_none();
}

static int gradient_output_axis(const Node *node, int axis, int output) {
  (void)node, (void)output;
  return axis;
}

static Axes gradient_mixed_axes(const Node *node, int slot) {
  const int rank = node_input(node, slot)->shape.rank;
  return axis_from_end(rank, 2) | axis_from_end(rank, 1);
}

// It takes five products where attention takes two.
static int64_t gradient_depth(const Node *node) { return attention_depth(node) * 5 / 2; }

static ProductForm gradient_product(const Node *node) {
  ProductForm form = attention_product(node);
  form.terms = (double)gradient_depth(node);
  return form;
}

const Descriptor attention_gradient_descriptor = {
    .name = "attention_gradient",
    .slots = ATTENTION_GRADIENT_INPUTS,
    .required = 3,
    .infer = infer_gradient,
    .decompose = decompose_gradient,
    .print = print_attention,
    .mixed_axes = gradient_mixed_axes,
    .map_extents = map_attention,
    .reach = gradient_reach,
    .output_axis = gradient_output_axis,
    .depth = gradient_depth,
    .product = gradient_product,
};
