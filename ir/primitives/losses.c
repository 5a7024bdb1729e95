// The parts of losses whose gradients are simpler, or safer, than those of their decompositions.
#include "ir/descriptor.h"
#include "ir/shorthand.h"

static void infer_log_sum_exp(Context *cx, const Node *node, Signature *out) {
  const Value *x = node_input(node, 0);
  expect_float(cx, x, "the input");
  expect_axis(cx, x, node->as.along.axis);
  signature_add(cx, out, x->type, shape_with(x->shape, node->as.along.axis, 1));
}

static Values decompose_log_sum_exp(Builder *b, const Node *node) {
  const Axes axes = axis_bit(node->as.along.axis);
  Value *x = widened(b, node_input(node, 0)), *largest = build_reduce(b, OP_MAX, x, axes);
  Value *total = build_reduce(b, OP_ADD, build_unary(b, OP_EXP, sub(b, x, largest)), axes);
  return build_narrowed_result(b, node, add(b, largest, build_unary(b, OP_LOG, total)));
}

static bool log_sum_exp_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  Value *softmax = build_unary(b, OP_EXP, sub(b, node_input(node, 0), node_output(node, 0)));
  gradients->of_inputs[0] = mul(b, softmax, gradients->of_outputs[0]);
  return true;
}

const Descriptor log_sum_exp_descriptor = {
    .name = "log_sum_exp",
    .slots = 1,
    .required = 1,
    .infer = infer_log_sum_exp,
    .decompose = decompose_log_sum_exp,
    .print = axis_attributes_print,
    .mixed_axes = axis_attributes_mixed,
    .gradient = log_sum_exp_gradient,
    .reach = reach_across_axis,
};

static void infer_binary_entropy(Context *cx, const Node *node, Signature *out) {
  const Value *p = node_input(node, 0);
  expect_float(cx, p, "the probability");
  expect_shape(cx, node_input(node, 1), p->type, p->shape, "the target");
  signature_add(cx, out, p->type, p->shape);
}

typedef struct {
  Value *of_yes, *of_no;
} Logarithms;

// The bounds here and in the gradient are PyTorch's.
static Logarithms bounded_logarithms(Builder *b, Value *p) {
  enum { LEAST = -100 };
  Value *of_yes = build_with_number(b, OP_MAX, build_unary(b, OP_LOG, p), LEAST);
  Value *of_no = build_unary(b, OP_LOG1P, build_unary(b, OP_NEG, p));
  return (Logarithms){of_yes, build_with_number(b, OP_MAX, of_no, LEAST)};
}

static Values decompose_binary_entropy(Builder *b, const Node *node) {
  const Logarithms logs = bounded_logarithms(b, node_input(node, 0));
  Value *target = node_input(node, 1), *if_no = mul(b, offset_by(b, target, -1), logs.of_no);
  return values_of_one(b->graph->cx, sub(b, if_no, mul(b, target, logs.of_yes)));
}

static bool binary_entropy_gradient(Builder *b, const Node *node, const Gradients *gradients) {
  Value *p = node_input(node, 0), *target = node_input(node, 1), *dy = gradients->of_outputs[0];
  if (gradients->wanted[0]) {
    Value *spread = build_with_number(b, OP_MAX, mul(b, sub(b, like(b, p, 1), p), p), 1e-12);
    gradients->of_inputs[0] = divide(b, mul(b, dy, sub(b, p, target)), spread);
  }
  if (gradients->wanted[1]) {
    const Logarithms logs = bounded_logarithms(b, p);
    gradients->of_inputs[1] = mul(b, dy, sub(b, logs.of_no, logs.of_yes));
  }
  return true;
}

const Descriptor binary_entropy_descriptor = {
    .name = "binary_entropy",
    .slots = 2,
    .required = 2,
    .infer = infer_binary_entropy,
    .decompose = decompose_binary_entropy,
    .gradient = binary_entropy_gradient,
    .reach = reach_aligned,
};

// The label's score is picked by a comparison, since a gather's gradient would be a second tensor
// as large as the scores. This way theirs is one map, which overwrites them.
Value *build_cross_entropy(Builder *b, Value *scores, Value *labels) {
  enum { CLASSES = 1 };
  const Extent classes = scores->shape.dims[CLASSES];
  const DType narrow = extent_largest(classes) <= INT32_MAX ? TYPE_I32 : TYPE_I64;
  Value *all = build_cast(b, build_iota(b, scores->shape.rank, CLASSES, classes), narrow);
  Value *label = build_unsqueeze(b, build_cast(b, labels, narrow), CLASSES);
  scores = widened(b, scores);
  Value *picked = zero_unless(b, equal(b, all, label), scores);
  picked = build_reduce(b, OP_ADD, picked, axis_bit(CLASSES));
  Value *total =
      build_node(b, PRIM_LOG_SUM_EXP, &(Attributes){.along = {CLASSES}}, VALUES(scores)).items[0];
  return build_squeeze(b, sub(b, total, picked), axis_bit(CLASSES));
}

void build_label_check(Builder *b, Value *labels, Extent classes, Value *is_ignored_or_null) {
  Context *cx = b->graph->cx;
  const Extent last = extent_sub(classes, 1);
  Value *is_valid = within_extent(b, labels, 0, last);
  if (is_ignored_or_null) is_valid = build_binary(b, OP_BIT_OR, is_valid, is_ignored_or_null);
  build_check(b, is_valid,
              pool_format(cx, "a label is out of range, which is 0 to %s", extent_text(cx, last)));
}
