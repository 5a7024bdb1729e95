// Softmax and normalize. Their decompositions are their definitions.
#include "ir/gradient.h"
#include "ir/shorthand.h"

static Value *reciprocal_deviation(Builder *b, Value *variance, double epsilon) {
  return build_unary(b, OP_RECIPROCAL,
                     build_unary(b, OP_SQRT, build_with_number(b, OP_ADD, variance, epsilon)));
}

static void infer_softmax(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  expect_float(cx, x, "the input");
  expect_axis(cx, x, node->as.along.axis);
  signature_add(cx, out, x->type, x->shape);
}

static Values decompose_softmax(Builder *b, const Node *node) {
  const Axes axes = axis_bit(node->as.along.axis);
  Value *x = build_widened(b, node_input(node, 0));
  Value *shifted = build_binary(b, OP_SUB, x, build_reduce(b, OP_MAX, x, axes));
  Value *powers = build_unary(b, OP_EXP, shifted), *total = build_reduce(b, OP_ADD, powers, axes);
  return build_narrowed_result(b, node,
                               node->as.along.logarithm
                                   ? build_binary(b, OP_SUB, shifted, build_unary(b, OP_LOG, total))
                                   : build_binary(b, OP_DIV, powers, total));
}

Value *build_softmax_gradient(Builder *b, Value *y, Value *g, int axis) {
  return mul(b, y, sub(b, g, build_reduce(b, OP_ADD, mul(b, g, y), axis_bit(axis))));
}

static bool differentiate_softmax(Builder *b, const Node *node, const Gradients *gradients) {
  const int axis = node->as.along.axis;
  Value *y = node_output(node, 0), *g = gradients->of_outputs[0];
  if (node->as.along.logarithm) {
    Value *total = build_reduce(b, OP_ADD, g, axis_bit(axis));
    gradients->of_inputs[0] = sub(b, g, mul(b, build_unary(b, OP_EXP, y), total));
  } else {
    gradients->of_inputs[0] = build_softmax_gradient(b, y, g, axis);
  }
  return true;
}

const Descriptor softmax_descriptor = {
    .name = "softmax",
    .slots = 1,
    .required = 1,
    .infer = infer_softmax,
    .decompose = decompose_softmax,
    .print = axis_attributes_print,
    .mixed_axes = axis_attributes_mixed,
    .gradient = differentiate_softmax,
    .reach = reach_across_axis,
    .is_light = true,
};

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

static Axes normalized_axes(const Node *node) {
  return axes_between(node->as.normalize.first_axis, node_input(node, NORMALIZE_X)->shape.rank);
}

typedef struct {
  Value *x;      // before its scale and shift
  Value *factor; // one over each row's deviation
} Standardized;

static Standardized standardize(Builder *b, const Node *node) {
  const NormalizeAttributes *how = &node->as.normalize;
  const Axes axes = normalized_axes(node);
  Value *x = build_widened(b, node_input(node, NORMALIZE_X));
  if (how->centered) x = sub(b, x, build_mean(b, x, axes));
  Value *factor = reciprocal_deviation(b, build_mean(b, mul(b, x, x), axes), how->epsilon);
  return (Standardized){mul(b, x, factor), factor};
}

static Values decompose_normalize(Builder *b, const Node *node) {
  Value *scale = node_input(node, NORMALIZE_SCALE), *shift = node_input(node, NORMALIZE_SHIFT);
  Value *x = standardize(b, node).x;
  if (scale) x = build_binary(b, OP_MUL, x, build_widened(b, scale));
  if (shift) x = build_binary(b, OP_ADD, x, build_widened(b, shift));
  return build_narrowed_result(b, node, x);
}

static void print_normalize(const Node *node, Text *out) {
  const NormalizeAttributes *how = &node->as.normalize;
  text_print(out, " from=%d%s epsilon=%.17g", how->first_axis, how->centered ? " centered" : "",
             how->epsilon);
}

static Reach normalize_reach(const Node *node, int axis, int slot) {
  return axis < node->as.normalize.first_axis ? reach_aligned(node, axis, slot) : reach_none();
}

static Axes normalize_mixed_axes(const Node *node, int slot) {
  return slot == NORMALIZE_X ? normalized_axes(node) : 0;
}

// The sums come first, so that the gradient by x can overwrite what they read.
static bool differentiate_normalize(Builder *b, const Node *node, const Gradients *gradients) {
  Value *x = node_input(node, NORMALIZE_X), *g = gradients->of_outputs[0];
  Value *scale = node_input(node, NORMALIZE_SCALE), *shift = node_input(node, NORMALIZE_SHIFT);
  if (gradients->wanted[NORMALIZE_SHIFT])
    gradients->of_inputs[NORMALIZE_SHIFT] = build_sum_to(b, g, shift->shape);
  if (gradients->wanted[NORMALIZE_SCALE])
    gradients->of_inputs[NORMALIZE_SCALE] = build_sum_to(
        b, mul(b, g, build_normalize(b, node->as.normalize, x, NULL, NULL)), scale->shape);
  if (gradients->wanted[NORMALIZE_X])
    gradients->of_inputs[NORMALIZE_X] =
        build_node(b, PRIM_NORMALIZE_GRADIENT, &node->as, VALUES(x, scale, g)).items[0];
  return true;
}

const Descriptor normalize_descriptor = {
    .name = "normalize",
    .slots = NORMALIZE_INPUTS,
    .required = 1,
    .infer = infer_normalize,
    .decompose = decompose_normalize,
    .print = print_normalize,
    .mixed_axes = normalize_mixed_axes,
    .gradient = differentiate_normalize,
    .reach = normalize_reach,
    .cheap_to_repeat = true,
    .is_light = true,
};

static void infer_gradient(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, NORMALIZE_X), *dy = node_input(node, NORMALIZE_DY);
  if (!dy) fail(cx, "the gradient by the result is missing");
  expect_shape(cx, dy, x->type, x->shape, "the gradient by the result");
  infer_normalize(cx, node, out);
}

static Values decompose_gradient(Builder *b, const Node *node) {
  const Axes axes = normalized_axes(node);
  const Standardized standard = standardize(b, node);
  Value *scale = node_input(node, NORMALIZE_SCALE), *g = widened(b, node_input(node, NORMALIZE_DY));
  if (scale) g = mul(b, g, widened(b, scale));
  Value *dx = sub(b, g, mul(b, standard.x, build_mean(b, mul(b, g, standard.x), axes)));
  if (node->as.normalize.centered) dx = sub(b, dx, build_mean(b, g, axes));
  return build_narrowed_result(b, node, mul(b, dx, standard.factor));
}

static Axes gradient_mixed_axes(const Node *node, int slot) {
  return slot == NORMALIZE_SCALE ? 0 : normalized_axes(node);
}

const Descriptor normalize_gradient_descriptor = {
    .name = "normalize_gradient",
    .slots = NORMALIZE_INPUTS,
    .required = 1,
    .infer = infer_gradient,
    .decompose = decompose_gradient,
    .print = print_normalize,
    .mixed_axes = gradient_mixed_axes,
    .reach = normalize_reach,
};
