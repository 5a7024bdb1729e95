// The two classification losses.
#include "frontend/ops/compose.h"

static Value *sum_of_all(Builder *b, Value *x) {
  return build_reshape(b, build_reduce(b, OP_ADD, x, axes_between(0, rank_of(x))), SCALAR_SHAPE);
}

static void set_loss(Call *call, Value *log_probabilities) {
  enum { MEAN, SUM, NONE };
  Context *cx = call->cx;
  Builder *b = call->b;
  Shape shape = log_probabilities->shape;
  Value *target = index_input(call, 1, "the target"), *counts = NULL;
  target = conform_shape(call, "the target", target,
                         shape_join(cx, SHAPE(shape.dims[0]), shape_range(shape, 2, shape.rank)));
  target = build_cast(b, target, TYPE_I64);
  if (has_attribute(call, "ignore_index")) {
    Value *ignored = integer(b, attribute_int(call, "ignore_index", 0));
    counts = build_unary(b, OP_NOT, equal(b, target, ignored));
    target = zero_unless(b, counts, target);
  }
  // A gather would count a negative class from the end, and a step would learn from it.
  if (call_trains(call))
    target = choose(b, less(b, target, integer(b, 0)), size_value(b, shape.dims[1]), target);
  Values indices = element_indices(b, build_unsqueeze(b, target, 1), 1);
  Value *loss = build_squeeze(b, build_gather(b, log_probabilities, 0, indices), axis_bit(1));
  loss = build_unary(b, OP_NEG, widened(b, loss));
  Value *weight = build_filled(b, loss->type, loss->shape, 1);
  if (has_input(call, 2)) {
    Value *weights = conform_shape(call, "the weight", input(call, 2), SHAPE(shape.dims[1]));
    weight = widened(b, take(b, weights, 0, target));
    loss = mul(b, loss, weight);
  }
  loss = zero_unless(b, counts, loss);
  int reduction = ATTRIBUTE_CHOICE(call, "reduction", "mean", "sum", "none");
  if (reduction != NONE) loss = sum_of_all(b, loss);
  if (reduction == MEAN) loss = divide(b, loss, sum_of_all(b, zero_unless(b, counts, weight)));
  set_output(call, 0, build_cast(b, loss, log_probabilities->type));
}

static void import_likelihood_loss(Call *call) {
  set_loss(call, ranked_input(call, 0, "input", 2, MAX_RANK));
}

static void import_cross_entropy_loss(Call *call) {
  Value *scores = ranked_input(call, 0, "scores", 2, MAX_RANK);
  Value *log_probabilities = build_softmax(call->b, scores, 1, true);
  set_loss(call, log_probabilities);
  set_output(call, 1, log_probabilities);
}

const Operator loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, TYPES_FLOAT, import_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, TYPES_FLOAT, import_cross_entropy_loss},
    {0},
};
