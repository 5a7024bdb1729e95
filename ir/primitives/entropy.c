// Binary cross-entropy. The gradient of its decomposition would be NaN at a probability of 0 or 1.
#include "ir/descriptor.h"
#include "ir/shorthand.h"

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
