// Support vector machines, as LIBSVM defines them. With C classes a classifier goes:
//
//   kernels        [samples, vectors]   each sample against each support vector
//   decisions      [samples, pairs]     one for each pair of classes i < j; positive is for i
//   wins           [samples, C]         the label is the class that wins the most pairs
//   probabilities  [samples, C]         with prob_a and prob_b, coupled from those of the pairs
//
// One with no support vectors is a linear model.
#include "frontend/ops/ml/estimator.h"

enum { MAX_CLASSES = 1024 };

// Kernels.

// From the differences, as |x|^2 - 2 x.s + |s|^2 cancels where features are far from zero.
static Value *squared_distances(Call *call, Value *x, int64_t vectors) {
  Builder *b = call->b;
  Value *support = float_array(call, "support_vectors", SHAPE(vectors, extent_of(x, 1)));
  Value *gap = sub(b, build_unsqueeze(b, build_cast(b, x, TYPE_F32), 1), support);
  return build_squeeze(b, build_reduce(b, OP_ADD, mul(b, gap, gap), axis_bit(2)), axis_bit(2));
}

static Value *kernels_of(Call *call, Value *x, int64_t vectors) {
  enum { LINEAR, POLYNOMIAL, RADIAL, SIGMOID };
  Builder *b = call->b;
  int kernel = ATTRIBUTE_CHOICE(call, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID");
  if (kernel == LINEAR) return dot_with_rows(call, x, "support_vectors", vectors);
  Floats parameters = attribute_floats(call, "kernel_params");
  require_count(call->cx, "kernel_params", parameters.count, 3);
  double gamma = parameters.items[0], offset = parameters.items[1], degree = parameters.items[2];
  if (kernel == RADIAL)
    return build_unary(b, OP_EXP, scaled_by(b, squared_distances(call, x, vectors), -gamma));
  Value *dot = dot_with_rows(call, x, "support_vectors", vectors);
  dot = offset_by(b, scaled_by(b, dot, gamma), offset);
  return kernel == SIGMOID ? build_unary(b, OP_TANH, dot)
                           : build_with_number(b, OP_POW, dot, degree);
}

static double first_rho(Call *call) {
  Floats rho = attribute_floats(call, "rho");
  if (!rho.count) fail(call->cx, "its attribute 'rho' is required, and is missing");
  return rho.items[0];
}

static void import_svm_regressor(Call *call) {
  Builder *b = call->b;
  Value *x = sample_rows(call, 0);
  int64_t vectors = attribute_within(call, "n_supports", 0, 0, MAX_PARAMETER);
  Value *y = dot_with_rows(call, vectors ? kernels_of(call, x, vectors) : x, "coefficients", 1);
  y = offset_by(b, y, first_rho(call));
  if (attribute_flag(call, "one_class", false))
    y = choose(b, less(b, like(b, y, 0), y), like(b, y, 1), like(b, y, -1));
  else
    y = transformed(b, attribute_transform(call), y);
  set_output(call, 0, y);
}

// Pairs of classes.

static int64_t pair_count(int64_t classes) { return classes * (classes - 1) / 2; }

// A support vector has a coefficient against each class but its own. So each class's vectors give
// C - 1 sums, and a pair's decision is two of those.
static Value *decisions_of(Call *call, Value *kernels, Ints vectors_per_class) {
  Context *cx = call->cx;
  Builder *b = call->b;
  int64_t classes = vectors_per_class.count, others = classes - 1, start = 0;
  Value *coefficients = float_array(call, "coefficients", SHAPE(others, extent_of(kernels, 1)));
  coefficients = build_transpose(b, coefficients, SHAPE(1, 0));
  Values sums = {0};
  Ints first = {0}, second = {0};
  for (int64_t i = 0; i < classes; start += vectors_per_class.items[i++]) {
    int64_t count = vectors_per_class.items[i];
    Value *own = build_narrow(b, kernels, 1, start, count);
    PUSH(cx, &sums, build_matmul(b, own, build_narrow(b, coefficients, 0, start, count)));
    for (int64_t j = i + 1; j < classes; j++) {
      PUSH(cx, &first, i * others + j - 1);
      PUSH(cx, &second, j * others + i);
    }
  }
  Value *all = build_concat(b, sums, 1);
  Value *of_first = take(b, all, 1, build_ints(b, first.items, first.count));
  Value *of_second = take(b, all, 1, build_ints(b, second.items, second.count));
  return add(b, add(b, of_first, of_second), float_array(call, "rho", SHAPE(first.count)));
}

// From each pair's share for its first class, [samples, C, C]: the share of i against j. The two
// shares of a pair add up to 1, and the diagonal is 0.
static Value *shares_by_class(Builder *b, Value *shares, int64_t classes) {
  Tensor *pairs = table_tensor(b->graph->cx, TYPE_I32, SHAPE(classes, classes));
  for (int64_t i = 0, pair = 0; i < classes; i++) {
    for (int64_t j = i + 1; j < classes; j++, pair++) {
      table_put(pairs, i * classes + j, (double)pair);
      table_put(pairs, j * classes + i, (double)pair);
    }
  }
  Value *share = build_gather(b, shares, 1, VALUES(build_constant(b, pairs)));
  Value *i = build_iota(b, 2, 0, classes), *j = build_iota(b, 2, 1, classes);
  Value *rest = zero_unless(b, less(b, j, i), sub(b, like(b, share, 1), share));
  return choose(b, less(b, i, j), share, rest);
}

// Probabilities. The second method of Wu, Lin and Weng finds the p with a sum of 1 that minimises
// p'Qp. LIBSVM's iteration stops well short of the minimum, so this takes the same steps.

static Value *row_sums(Builder *b, Value *x) {
  return build_reduce(b, OP_ADD, x, axis_bit(rank_of(x) - 1));
}

static Value *coupling_matrix(Builder *b, Value *shares, Value *identity) {
  Value *against = build_transpose(b, shares, SHAPE(0, 2, 1));
  Value *diagonal = row_sums(b, mul(b, against, against));
  return sub(b, mul(b, identity, diagonal), mul(b, against, shares));
}

// Improves each class's probability in turn. `gradient` is Qp.
static Value *sweep_classes(Builder *b, Value *q, Value *identity, Value *p, Value *gradient) {
  Values inputs = VALUES(p, gradient, build_move_axis(b, q, 1, 0), identity);
  Builder body = builder_nested(b), *in = &body;
  p = state_parameter(in, p);
  gradient = state_parameter(in, gradient);
  Value *row = row_parameter(in, inputs.items[2]), *unit = row_parameter(in, identity);
  Value *excess = row_sums(in, mul(in, sub(in, p, unit), gradient));
  Value *step = divide(in, excess, row_sums(in, mul(in, unit, row)));
  Value *total = offset_by(in, step, 1);
  p = divide(in, add(in, p, mul(in, step, unit)), total);
  gradient = divide(in, add(in, gradient, mul(in, step, row)), total);
  build_yield(in, VALUES(p, gradient));
  LoopAttributes loop = {.trips = extent_of(identity, 0), .states = 2};
  return build_loop(b, loop, inputs, body.region).items[0];
}

// A sample that has converged stands still while the others go on.
static Value *coupled(Builder *b, Value *shares) {
  enum { MAX_SWEEPS = 100 };
  Extent samples = extent_of(shares, 0);
  int64_t classes = shape_number(&shares->shape, 1);
  Value *is_diagonal = equal(b, build_iota(b, 2, 0, classes), build_iota(b, 2, 1, classes));
  Value *identity = build_cast(b, is_diagonal, TYPE_F32), *q = coupling_matrix(b, shares, identity);
  Value *even = build_filled(b, TYPE_F32, SHAPE(samples, classes), 1 / (double)classes);
  Value *start = build_number(b, TYPE_BOOL, true);

  Builder body = builder_nested(b), *in = &body;
  state_parameter(in, start);
  Value *p = state_parameter(in, even);
  Value *gradient =
      build_reshape(in, row_sums(in, mul(in, q, build_unsqueeze(in, p, 1))), p->shape);
  Value *error = build_unary(in, OP_ABS, sub(in, gradient, row_sums(in, mul(in, p, gradient))));
  error = build_reduce(in, OP_MAX, error, axis_bit(1));
  Value *is_done = build_with_number(in, OP_LESS, error, 0.005 / (double)classes);
  p = choose(in, is_done, p, sweep_classes(in, q, identity, p, gradient));
  Value *go_on = build_reduce(in, OP_MAX, build_unary(in, OP_NOT, is_done), axes_between(0, 2));
  build_yield(in, VALUES(build_reshape(in, go_on, SCALAR_SHAPE), p));
  LoopAttributes loop = {.trips = MAX_SWEEPS, .states = 2, .conditional = true};
  return build_loop(b, loop, VALUES(start, even), body.region).items[1];
}

static Value *probabilities_of(Call *call, Value *decisions, int64_t classes) {
  Builder *b = call->b;
  Value *slope = float_array(call, "prob_a", SHAPE(pair_count(classes)));
  Value *offset = float_array(call, "prob_b", slope->shape);
  Value *odds = build_unary(b, OP_NEG, add(b, mul(b, decisions, slope), offset));
  Value *shares = clamped(b, build_unary(b, OP_SIGMOID, odds), 1e-7, 1 - 1e-7);
  return coupled(b, shares_by_class(b, shares, classes));
}

// Classifiers.

static Value *classify_by_pairs(Call *call, Value *x, Ints vectors_per_class, int64_t vectors) {
  Builder *b = call->b;
  int64_t classes = vectors_per_class.count;
  Value *decisions = decisions_of(call, kernels_of(call, x, vectors), vectors_per_class);
  Value *wins = build_cast(b, less(b, like(b, decisions, 0), decisions), TYPE_F32);
  wins = build_squeeze(b, row_sums(b, shares_by_class(b, wins, classes)), axis_bit(2));
  set_best_label(call, "classlabels_ints", wins);
  if (attribute_floats(call, "prob_a").count) return probabilities_of(call, decisions, classes);
  return classes == 2 ? both_classes(b, decisions, false) : decisions;
}

static void import_svm_classifier(Call *call) {
  Context *cx = call->cx;
  Value *x = sample_rows(call, 0), *scores;
  int64_t classes = class_count(call, "classlabels_ints"), vectors = 0;
  Ints vectors_per_class = attribute_ints(call, "vectors_per_class");
  for (int i = 0; i < vectors_per_class.count; i++)
    vectors += require_range(cx, "vectors_per_class", vectors_per_class.items[i], 0, MAX_PARAMETER);
  if (vectors) {
    require_range(cx, "the number of classes", classes, 2, MAX_CLASSES);
    require_count(cx, "vectors_per_class", vectors_per_class.count, (int)classes);
    scores = classify_by_pairs(call, x, vectors_per_class, vectors);
  } else {
    scores = offset_by(call->b, dot_with_rows(call, x, "coefficients", classes), first_rho(call));
    set_best_label(call, "classlabels_ints", scores);
  }
  set_output(call, 1, transformed(call->b, attribute_transform(call), scores));
}

const Operator ml_svm_operators[] = {
    {"SVMClassifier", 1, 1, 1, TYPES_NUMBER, import_svm_classifier},
    {"SVMRegressor", 1, 1, 1, TYPES_NUMBER, import_svm_regressor},
    {0},
};
