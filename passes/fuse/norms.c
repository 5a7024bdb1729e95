// Layer norm, RMS norm and softmax, from the reductions that older exporters spell them with.
#include "passes/fuse/rule.h"

enum { X = FIRST_CAPTURE, DEVIATION, MEAN, SUM, EPSILON, SCALE, SHIFT, GAIN, EXPONENTIAL };

// Every reduction of the match must run over all of x along the same axes.
static const char *check_reduction(const Match *match, const Value *value) {
  Context *cx = match->graph->cx;
  Shape shape = node_input(value->producer, 0)->shape;
  if (!shape_equal(shape, match_get(match, X)->shape))
    return pool_format(cx, "one of a tensor of %s", shape_text(cx, shape));
  bool agrees = shape_equal(value->shape, match_get(match, SUM)->shape);
  return agrees ? NULL : "one along other axes";
}

// The first axis along which the sum is shorter than x; the last axis if there is none.
static int first_reduced_axis(const Match *match) {
  Shape whole = match_get(match, X)->shape, reduced = match_get(match, SUM)->shape;
  int axis = 0;
  while (axis < whole.rank - 1 && whole.dims[axis] == reduced.dims[axis]) axis++;
  return axis;
}

static Extent reduced_count(const Match *match) {
  return extent_div(shape_count(match_get(match, X)->shape),
                    shape_count(match_get(match, SUM)->shape));
}

// What the sum is divided by, if that is not the number of its terms in every run.
static const char *wrong_divisor(const Match *match, const Node *quotient) {
  Context *cx = match->graph->cx;
  const bool multiplies = node_scalar_op(quotient) == OP_MUL;
  const Value *first = node_input(quotient, 0);
  const Value *scalar = node_input(quotient, !value_is_known(first) && !value_follows_sizes(first));
  const Extent count = reduced_count(match);
  Extent size;
  if (value_is_size(scalar, multiplies, &size))
    return extent_same(size, count) ? NULL : extent_text(cx, size);
  if (!value_is_known(scalar)) return describe_value(cx, scalar);
  const double divisor = multiplies ? 1 / number_of(scalar) : number_of(scalar);
  const bool is_count =
      !extent_varies(count) && number_is_close(scalar->type, divisor, (double)extent_number(count));
  return is_count ? NULL : pool_format(cx, "%g", divisor);
}

static const char *check_mean(const Match *match, const Value *mean) {
  const char *divisor = wrong_divisor(match, mean->producer);
  if (divisor) return pool_format(match->graph->cx, "a sum divided by %s", divisor);
  if (match_get(match, X)->type != match->root->type) return "one of another type";
  Shape shape = match_get(match, X)->shape;
  Extent trailing = shape_count(shape_range(shape, first_reduced_axis(match), shape.rank));
  return shape.rank > 0 && trailing == reduced_count(match) ? NULL : "a mean over other axes";
}

static const char *check_widening(const Match *match, const Value *cast) {
  bool widens = cast->type == TYPE_F32 && dtype_is_half(match_get(match, X)->type);
  return widens ? NULL : "another conversion";
}

#define SUM_OF(x) WHERE(check_reduction, "a sum along the same axes", EACH(SUM, REDUCE(ADD, x)))
#define MEAN_STEP(op, sum) CALLED("a division by the count", MAP(op, USE(sum), ANY_SCALAR))
// Defines the pattern `name`. A half-precision mean is summed in float32 and converted back.
#define DEFINE_MEAN(name, x)                                                                       \
  static const Pattern name##_term =                                                               \
      EITHER(USE(x), WHERE(check_widening, "a Cast to float32", OPTIONAL(MAP(CAST, USE(x)))));     \
  static const Pattern name##_sum = SUM_OF(USE(name##_term));                                      \
  static const Pattern name##_quotient =                                                           \
      WHERE(check_mean, "a mean over the last axes",                                               \
            EITHER(MEAN_STEP(DIV, name##_sum), MEAN_STEP(MUL, name##_sum)));                       \
  static const Pattern name =                                                                      \
      CALLED("ReduceMean", EITHER(USE(name##_quotient), OPTIONAL(MAP(CAST, USE(name##_quotient))), \
                                  ONE_NODE_OF(USE(x))))
#define INVERSE_ROOT(square)                                                                       \
  EITHER(MAP(RECIPROCAL, MAP(SQRT, USE(square))), MAP(DIV, NUMBER(1), MAP(SQRT, USE(square))),     \
         MAP(POW, USE(square), NUMBER(-0.5)))

#define ROOT_OF(square) THROUGH_VIEWS(OPTIONAL(MAP(SQRT, OPTIONAL(USE(square)))))
#define PLUS_EPSILON(root)                                                                         \
  VARIANT("the epsilon under the root", "it added to the root", MAP(ADD, USE(root), ANY_NUMBER))
#define IN_PLACE_OF_A_ROOT(mean)                                                                   \
  VARIANT("the root of a mean square", "a mean of absolute values",                                \
          MAP(ADD, OPTIONAL(USE(mean)), ANY_NUMBER))

static const Pattern input = CAPTURE(X);
DEFINE_MEAN(mean_input, input);
static const Pattern square = LANDMARK(PRODUCT(1, CAPTURE(X), CAPTURE(X)));
DEFINE_MEAN(mean_square, square);

// (x - mean) / sqrt(variance + epsilon)

static const Pattern mean = AS(MEAN, USE(mean_input));
static const Pattern centered = MAP(SUB, CAPTURE(X), USE(mean));
static const Pattern deviation = AS(DEVIATION, LANDMARK(USE(centered)));
static const Pattern squared_deviation = PRODUCT(1, USE(deviation), USE(deviation));
DEFINE_MEAN(mean_squared_deviation, squared_deviation);
static const Pattern sum_again =
    OPTIONAL(MAP(MUL, THROUGH_VIEWS(USE(mean_squared_deviation)), ANY_SCALAR));
static const Pattern unbiased_variance =
    VARIANT("the mean of the squared deviations", "it rescaled, as an unbiased variance is",
            MAP(DIV, USE(sum_again), ANY_SCALAR));
static const Pattern squared_mean = PRODUCT(1, USE(mean), USE(mean));
static const Pattern spread =
    EITHER(USE(mean_squared_deviation), THROUGH_VIEWS(USE(unbiased_variance)),
           VARIANT("the mean of the squared deviations", "the mean square less the squared mean",
                   MAP(SUB, OPTIONAL(USE(mean_square)), USE(squared_mean))));
static const Pattern variance =
    CALLED("Add of an epsilon", MAP(ADD, USE(spread), AS(EPSILON, ANY_NUMBER)));
static const Pattern distance = OPTIONAL(MAP(ABS, USE(deviation)));
DEFINE_MEAN(mean_distance, distance);
static const Pattern root_of_spread = ROOT_OF(spread);
static const Pattern standard_deviation =
    EITHER(LANDMARK(MAP(SQRT, USE(variance))), PLUS_EPSILON(root_of_spread),
           IN_PLACE_OF_A_ROOT(mean_distance));
static const Pattern inverse_deviation = INVERSE_ROOT(variance);

static const char *check_shape_kept(const Match *match, const Value *value) {
  return shape_equal(value->shape, match_get(match, X)->shape) ? NULL : "a broadcast";
}

static const Pattern layer_norm =
    EITHER(MAP(DIV, AS(DEVIATION, USE(centered)), USE(standard_deviation)),
           MAP(MUL, USE(inverse_deviation), USE(deviation)));

// TensorFlow's: x * gain + (shift - mean * gain), where gain = scale / sqrt(variance + epsilon).
static const Pattern gain = AS(GAIN, MAP(MUL, USE(inverse_deviation), CAPTURE(SCALE)));
static const Pattern distributed_layer_norm =
    WHERE(check_shape_kept, "a result of the input's shape",
          MAP(ADD, MAP(SUB, CAPTURE(SHIFT), MAP(MUL, USE(gain), USE(mean))),
              MAP(MUL, USE(gain), CAPTURE(X))));

// x / sqrt(mean(x * x) + epsilon)
static const Pattern power =
    CALLED("Add of an epsilon", MAP(ADD, USE(mean_square), AS(EPSILON, ANY_NUMBER)));
static const Pattern inverse_rms = INVERSE_ROOT(power);
static const Pattern length = ROOT_OF(mean_square_sum), root_mean_square = ROOT_OF(mean_square);
static const Pattern scaled_length = OPTIONAL(MAP(MUL, USE(length), ANY_SCALAR));
static const Pattern magnitude = OPTIONAL(MAP(ABS, CAPTURE(X)));
DEFINE_MEAN(mean_magnitude, magnitude);
static const Pattern rms = EITHER(MAP(SQRT, USE(power)), PLUS_EPSILON(root_mean_square),
                                  PLUS_EPSILON(scaled_length), IN_PLACE_OF_A_ROOT(mean_magnitude));
static const Pattern rms_norm =
    EITHER(MAP(DIV, CAPTURE(X), USE(rms)), MAP(MUL, USE(inverse_rms), CAPTURE(X)));

// A layer norm that goes wrong before its variance leaves a sound RMS norm, which is fused.
static const char *check_rms_norm(const Match *match, const Value *value) {
  (void)match;
  const Node *node = value->producer;
  return node->primitive == PRIM_NORMALIZE && !node->as.normalize.centered ? NULL : "none";
}

static const Pattern centered_rms_norm =
    ONLY_IF(check_rms_norm, "an RMS norm", LANDMARK(NODE(NORMALIZE, USE(deviation))));

// Takes in the next operation if it fits `pattern` with one number for each normalised position.
static Value *absorb(Builder *b, Match *match, const Pattern *pattern, Extent positions) {
  Match next = match_new(match->graph, match->rule);
  if (!match_user(&next, pattern, value_only_user(match->root), match->root)) return NULL;
  Value *operand = match_get(&next, SCALE);
  Shape shape = match_get(match, X)->shape;
  Shape row = shape_range(shape, first_reduced_axis(match), shape.rank);
  while (row.rank < shape.rank) row = shape_join(b->graph->cx, SHAPE(1), row);
  if (operand == match->root || shape_count(operand->shape) != positions ||
      !shape_broadcasts_to(operand->shape, row))
    return NULL;
  rewrite_extend(b, match);
  return operand;
}

// What may follow a norm.
static const Pattern scaled = MAP(MUL, CAPTURE(FED), CAPTURE(SCALE));
static const Pattern shifted = MAP(ADD, CAPTURE(FED), CAPTURE(SCALE));

static Value *rewrite_norm(Builder *b, Match *match) {
  NormalizeAttributes how = {.first_axis = first_reduced_axis(match),
                             .centered = match_get(match, MEAN) != NULL,
                             .epsilon = match_number(match, EPSILON)};
  Value *scale = match_get(match, SCALE), *shift = match_get(match, SHIFT);
  if (!scale) {
    scale = absorb(b, match, &scaled, reduced_count(match));
    shift = absorb(b, match, &shifted, reduced_count(match));
  }
  return build_normalize(b, how, match_get(match, X), scale, shift);
}

static const char *check_one_axis(const Match *match, const Value *value) {
  (void)value;
  Shape shape = match_get(match, X)->shape;
  bool is_one = shape.rank > 0 && shape.dims[first_reduced_axis(match)] == reduced_count(match);
  return is_one ? NULL : "several";
}

// The form without the maximum is left alone, since it overflows where a softmax does not.
static const Pattern reduction = LANDMARK(REDUCE(MAX, CAPTURE(X)));
static const Pattern maximum =
    WHERE(check_reduction, "a maximum along the same axis", EACH(SUM, USE(reduction)));
static const Pattern exponential =
    MAP(EXP, CALLED("Sub of the maximum", MAP(SUB, CAPTURE(X), USE(maximum))));
static const Pattern total = SUM_OF(CAPTURE(EXPONENTIAL));
static const Pattern softmax =
    WHERE(check_one_axis, "one axis", MAP(DIV, AS(EXPONENTIAL, USE(exponential)), USE(total)));

static Value *rewrite_softmax(Builder *b, Match *match) {
  return build_softmax(b, match_get(match, X), first_reduced_axis(match), false);
}

static bool is_reduction_or_root(const Graph *graph, const Node *node) {
  (void)graph;
  ScalarOp op = node_scalar_op(node);
  return node->primitive == PRIM_REDUCE || op == OP_SQRT || op == OP_POW;
}

static bool is_reduction(const Graph *graph, const Node *node) {
  (void)graph;
  return node->primitive == PRIM_REDUCE;
}

void recognise_norms(Recogniser *recogniser) {
  static const Rule rules[] = {
      {"layernorm", "a layer norm", &layer_norm, rewrite_norm, .is_sign = is_reduction_or_root},
      {"layernorm", "a layer norm", &distributed_layer_norm, rewrite_norm,
       .is_sign = is_reduction_or_root},
      {"layernorm", "a layer norm", &centered_rms_norm},
      {"rmsnorm", "an RMS norm", &rms_norm, rewrite_norm, .is_sign = is_reduction_or_root},
      {"softmax", "a softmax", &softmax, rewrite_softmax, .is_sign = is_reduction},
  };
  rules_apply(recogniser, rules, COUNT_OF(rules));
}
