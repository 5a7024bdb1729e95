// Two sums for each channel in one pass: a batch norm's statistics, or what its gradients need.
// They are float64, in which a variance survives being the difference of two large numbers.
#include "ir/primitives/products.h"

static void infer_channel_sums(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, CHANNEL_SUMS_X);
  expect_float(cx, x, "the input");
  expect_axis(cx, x, 1);
  const Shape channels = SHAPE(x->shape.dims[1]), shape = SHAPE(2, x->shape.dims[1]);
  expect_shape(cx, node_input(node, CHANNEL_SUMS_TERMS), x->type, x->shape, "the tensor of terms");
  expect_shape(cx, node_input(node, CHANNEL_SUMS_ADDEND), TYPE_F64, shape, "the addend");
  expect_shape(cx, node_input(node, CHANNEL_SUMS_SCALE), x->type, channels, "the scale");
  expect_shape(cx, node_input(node, CHANNEL_SUMS_SHIFT), x->type, channels, "the shift");
  signature_add(cx, out, TYPE_F64, shape);
}

Value *build_unclipped(Builder *b, Value *terms, Value *x, Value *scale, Value *shift,
                       Activation bounds) {
  if (!bounds.op) return terms;
  x = build_prologue(b, x, scale, shift, (Activation){0});
  Value *low = build_number(b, x->type, bounds.op == OP_RELU ? 0 : bounds.alpha);
  Value *within = build_binary(b, OP_LESS, low, x);
  if (bounds.op == OP_CLAMP)
    within = build_binary(b, OP_BIT_AND, within, build_with_number(b, OP_LESS, x, bounds.beta));
  return build_ternary(b, OP_SELECT, within, terms, build_number(b, terms->type, 0));
}

// Each sum makes its own terms, so that they fuse into it and are never stored.
static Values decompose_channel_sums(Builder *b, const Node *node) {
  Value *const *in = node->inputs.items;
  Value *x = in[CHANNEL_SUMS_X], *rows[2];
  for (int row = 0; row < 2; row++) {
    Value *terms = build_unclipped(b, in[CHANNEL_SUMS_TERMS], x, in[CHANNEL_SUMS_SCALE],
                                   in[CHANNEL_SUMS_SHIFT], node->as.activation);
    terms = build_cast(b, terms, TYPE_F64);
    if (row) terms = build_binary(b, OP_MUL, terms, build_cast(b, x, TYPE_F64));
    Value *sums = build_reduce(b, OP_ADD, terms, axes_between(0, x->shape.rank) & ~axis_bit(1));
    rows[row] = build_reshape(b, sums, SHAPE(1, x->shape.dims[1]));
  }
  Value *both = build_concat(b, (Values){rows, 2}, 0);
  return values_of_one(b->graph->cx,
                       build_epilogue(b, both, in[CHANNEL_SUMS_ADDEND], (Activation){0}));
}

static void print_channel_sums(const Node *node, Text *out) {
  activation_print("within", node->as.activation, out);
}

static int64_t channel_sums_depth(const Node *node) {
  return shape_largest_count(shape_with(node_input(node, CHANNEL_SUMS_X)->shape, 1, 1));
}

static Axes channel_sums_mixed_axes(const Node *node, int slot) {
  if (slot > CHANNEL_SUMS_X) return 0;
  return axes_between(0, node_input(node, slot)->shape.rank) & ~axis_bit(1);
}

static Reach channel_sums_reach(const Node *node, int axis, int slot) {
  (void)node;
  return reach_same_if(axis == 1, slot <= CHANNEL_SUMS_ADDEND ? 1 : 0);
}

static Summation channel_sums_summation(Context *cx, const Node *node) {
  (void)cx;
  return (Summation){shape_with(node_input(node, CHANNEL_SUMS_X)->shape, 1, 1),
                     CHANNEL_SUMS_ADDEND};
}

static Reach channel_sums_term_reach(const Node *node, int axis, int slot) {
  (void)node;
  return reach_same(slot <= CHANNEL_SUMS_X ? axis : ALL_OF_IT);
}

const Descriptor channel_sums_descriptor = {
    .name = "channel_sums",
    .slots = CHANNEL_SUMS_INPUTS,
    .required = 2,
    .infer = infer_channel_sums,
    .decompose = decompose_channel_sums,
    .print = print_channel_sums,
    .mixed_axes = channel_sums_mixed_axes,
    .reach = channel_sums_reach,
    .summation = channel_sums_summation,
    .term_reach = channel_sums_term_reach,
    .ignores_input_order = true,
    .depth = channel_sums_depth,
};
