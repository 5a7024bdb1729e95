// Linear models: a row of coefficients and an intercept for each class or target.
#include "frontend/ops/ml/estimator.h"

static Value *linear_scores(Call *call, Value *x, int64_t columns) {
  Value *y = dot_with_rows(call, x, "coefficients", columns);
  if (!attribute_floats(call, "intercepts").count) return y;
  return add(call->b, y, float_array(call, "intercepts", SHAPE(columns)));
}

static void import_linear_regressor(Call *call) {
  int64_t targets = attribute_within(call, "targets", 1, 1, MAX_PARAMETER);
  Value *scores = linear_scores(call, sample_rows(call, 0), targets);
  set_output(call, 0, transformed(call->b, attribute_transform(call), scores));
}

// The attribute multi_class tells how the model was trained, and changes nothing.
static void import_linear_classifier(Call *call) {
  Builder *b = call->b;
  Value *x = sample_rows(call, 0);
  Transform transform = attribute_transform(call);
  int64_t classes = class_count(call, "classlabels_ints");
  bool has_one_row =
      classes == 2 && attribute_floats(call, "coefficients").count == extent_of(x, 1);
  Value *scores = linear_scores(call, x, has_one_row ? 1 : classes);
  set_best_label(call, "classlabels_ints", has_one_row ? both_classes(b, scores, false) : scores);
  if (has_one_row) scores = both_classes(b, scores, takes_probabilities(transform));
  set_output(call, 1, transformed(b, transform, scores));
}

const Operator ml_linear_operators[] = {
    {"LinearClassifier", 1, 1, 1, TYPES_NUMBER, import_linear_classifier},
    {"LinearRegressor", 1, 1, 1, TYPES_NUMBER, import_linear_regressor},
    {0},
};
