// The inputs, transforms and labels of estimator.h.
#include "frontend/ops/ml/estimator.h"

#include <math.h>

int64_t feature_count(Call *call, const Value *x) {
  return require_fixed(call->cx, "the number of features", extent_of(x, -1));
}

Value *sample_rows(Call *call, int slot) {
  Value *x = ranked_input(call, slot, "X", 1, 2);
  feature_count(call, x);
  return rank_of(x) == 1 ? build_unsqueeze(call->b, x, 0) : x;
}

Value *dot_with_rows(Call *call, Value *x, const char *name, Extent rows) {
  Builder *b = call->b;
  Value *matrix = float_array(call, name, SHAPE(rows, extent_of(x, 1)));
  return build_matmul(b, build_cast(b, x, TYPE_F32), build_transpose(b, matrix, SHAPE(1, 0)));
}

// Transforms.

Transform attribute_transform(Call *call) {
  return ATTRIBUTE_CHOICE(call, "post_transform", "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO",
                          "PROBIT");
}

// A softmax among the scores that are not zero.
static Value *softmax_of_nonzero(Builder *b, Value *scores) {
  Value *is_zero = within(b, scores, -1e-7, 1e-7);
  Value *shares =
      build_softmax(b, choose(b, is_zero, like(b, scores, -INFINITY), scores), 1, false);
  return choose(b, is_zero, like(b, scores, 0), shares);
}

// sqrt(2) * erfinv(2p - 1). ONNX's reference and ONNX Runtime both define it by Winitzki's
// approximation, which is off by up to 0.2%.
static Value *probit(Builder *b, Value *p) {
  const double a = 0.147;
  Value *x = offset_by(b, scaled_by(b, p, 2), -1);
  Value *log = build_unary(b, OP_LOG1P, scaled_by(b, mul(b, x, x), -1));
  Value *v = offset_by(b, scaled_by(b, log, 0.5), 2 / (M_PI * a));
  Value *root = build_unary(b, OP_SQRT, sub(b, mul(b, v, v), scaled_by(b, log, 1 / a)));
  Value *size = build_unary(b, OP_SQRT, build_unary(b, OP_RELU, sub(b, root, v)));
  return scaled_by(b, mul(b, build_unary(b, OP_SIGN, x), size), M_SQRT2);
}

Value *transformed(Builder *b, Transform transform, Value *scores) {
  switch (transform) {
  case TRANSFORM_SOFTMAX: return build_softmax(b, scores, 1, false);
  case TRANSFORM_LOGISTIC: return build_unary(b, OP_SIGMOID, scores);
  case TRANSFORM_SOFTMAX_ZERO: return softmax_of_nonzero(b, scores);
  case TRANSFORM_PROBIT: return probit(b, scores);
  default: return scores;
  }
}

// Labels.

Value *both_classes(Builder *b, Value *score, bool is_probability) {
  Value *other = offset_by(b, build_unary(b, OP_NEG, score), is_probability);
  return build_concat(b, VALUES(other, score), 1);
}

int64_t class_count(Call *call, const char *int_labels) {
  int count = attribute_strings(call, "classlabels_strings").count;
  if (!count) count = attribute_ints(call, int_labels).count;
  if (!count) fail(call->cx, "it has neither %s nor classlabels_strings", int_labels);
  return count;
}

void set_best_label(Call *call, const char *int_labels, Value *columns) {
  Builder *b = call->b;
  if (!wants_output(call, 0)) return;
  Value *best = flattened(b, build_sort(b, columns, 1, 1, true));
  Strings names = attribute_strings(call, "classlabels_strings");
  if (names.count)
    set_labels_output(call, 0, best, names);
  else
    set_output(call, 0, build_gather(b, int_vector(call, int_labels), 0, VALUES(best)));
}
