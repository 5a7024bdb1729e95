// The forms are those that ir/activation.c builds for ONNX's operators, and the hard sigmoids that
// Keras and PyTorch models spell with a Clip.
#include "passes/fuse/gate.h"

#include "ir/activation.h"
#include "ir/descriptor.h"

#include <string.h>

enum { X = FIRST_CAPTURE, FACTOR, DIVISOR, OUTER_FACTOR, OUTER_DIVISOR, TERM, LOW, HIGH };

#define NUMBER_AS(capture) AS(capture, ANY_NUMBER)
#define SCALED(factor, divisor, x)                                                                 \
  EITHER(MAP(MUL, USE(x), NUMBER_AS(factor)), MAP(DIV, USE(x), NUMBER_AS(divisor)), USE(x))
#define BOUNDED(x)                                                                                 \
  EITHER(MAP(CLAMP, USE(x), NUMBER_AS(LOW), NUMBER_AS(HIGH)),                                      \
         MAP(MIN, MAP(MAX, USE(x), NUMBER_AS(LOW)), NUMBER_AS(HIGH)),                              \
         MAP(MAX, MAP(MIN, USE(x), NUMBER_AS(HIGH)), NUMBER_AS(LOW)),                              \
         MAP(MIN, MAP(RELU, USE(x)), NUMBER_AS(HIGH)))

static const Pattern x = CAPTURE(X);
static const Pattern scaled = SCALED(FACTOR, DIVISOR, x);
static const Pattern affine = EITHER(MAP(ADD, USE(scaled), NUMBER_AS(TERM)), USE(scaled));
static const Pattern bounded = BOUNDED(x);

// A number that the match captured, or `usual`.
static double number_or(const Match *match, int capture, double usual) {
  return match_get(match, capture) ? match_number(match, capture) : usual;
}

static double inner_scale(const Match *match) {
  return number_or(match, FACTOR, 1) / number_or(match, DIVISOR, 1);
}

static double outer_scale(const Match *match) {
  return number_or(match, OUTER_FACTOR, 1) / number_or(match, OUTER_DIVISOR, 1);
}

static const char *check_unit_range(const Match *match, const Value *value) {
  bool is_unit = number_or(match, LOW, 0) == 0 && outer_scale(match) > 0 &&
                 number_is_close(value->type, match_number(match, HIGH) * outer_scale(match), 1);
  return is_unit ? NULL : "another range";
}

static const Pattern sigmoid = MAP(SIGMOID, USE(x));
static const Pattern relu = MAP(RELU, USE(x));
static const Pattern leaky_relu = MAP(LEAKY_RELU, USE(x), NUMBER_AS(OUTER_FACTOR));
static const Pattern bounded_affine = BOUNDED(affine);
static const Pattern hard_sigmoid =
    EITHER(MAP(HARD_SIGMOID, USE(x), NUMBER_AS(FACTOR), NUMBER_AS(TERM)),
           ONLY_IF(check_unit_range, "a range of 0 to 1",
                   SCALED(OUTER_FACTOR, OUTER_DIVISOR, bounded_affine)));
static const Pattern tanh_of_scaled = MAP(TANH, USE(scaled));
static const Pattern scaled_tanh = SCALED(OUTER_FACTOR, OUTER_DIVISOR, tanh_of_scaled);
static const Pattern thresholded_relu =
    MAP(SELECT, MAP(LESS, NUMBER_AS(OUTER_FACTOR), USE(x)), USE(x), NUMBER(0));
static const Pattern elu_curve = MAP(EXPM1, USE(x));
static const Pattern elu = MAP(SELECT, MAP(LESS, USE(x), NUMBER(0)),
                               SCALED(OUTER_FACTOR, OUTER_DIVISOR, elu_curve), USE(x));
static const Pattern softsign = MAP(DIV, USE(x), MAP(ADD, MAP(ABS, USE(x)), NUMBER(1)));
static const Pattern decay = MAP(EXP, MAP(NEG, MAP(ABS, USE(x))));
static const Pattern softplus = MAP(ADD, MAP(RELU, USE(x)), MAP(LOG1P, USE(decay)));

static const struct {
  const char *name;
  const Pattern *pattern;
} curves[] = {
    {"Sigmoid", &sigmoid},   {"ScaledTanh", &scaled_tanh},
    {"Relu", &relu},         {"HardSigmoid", &hard_sigmoid},
    {"Elu", &elu},           {"LeakyRelu", &leaky_relu},
    {"Softsign", &softsign}, {"ThresholdedRelu", &thresholded_relu},
    {"Softplus", &softplus},
};

static GateFunction function_named(const char *name, double alpha, double beta) {
  const NamedActivation *named = activation_by_name(name);
  return (GateFunction){named->function.apply, named->parameters > 0 ? alpha : 0,
                        named->parameters > 1 ? beta : 0};
}

static GateFunction curve_of(const Match *found, const char *name) {
  double outer = outer_scale(found), inner = inner_scale(found);
  if (!strcmp(name, "HardSigmoid"))
    return function_named(name, outer * inner, outer * number_or(found, TERM, 0));
  bool is_plain = !strcmp(name, "ScaledTanh") && outer == 1 && inner == 1;
  return function_named(is_plain ? "Tanh" : name, outer, inner);
}

// A number of some shape could broadcast the argument, which no gate function does.
static bool try_form(Match *found, const Pattern *pattern, Value *value, Match *match) {
  if (!match_value(found, pattern, value) || !shape_equal(match_get(found, X)->shape, value->shape))
    return false;
  for (int i = 0; match && i < found->progress.marks; i++)
    if (!found->marks[i].capture && !match_cover(match, found->marks[i].value)) return false;
  return true;
}

static bool is_within_reach(const Value *value, const Match *match) {
  const Node *node = value->producer;
  return node && node_descriptor(node)->elementwise &&
         (!match || node->parent == match->root->producer->parent);
}

// The importer computes a function of several operations in float32.
static GateReading read_widened(Graph *graph, Value *value, Match *match) {
  Value *wide = node_input(value->producer, 0);
  if (wide->type != TYPE_F32 || !dtype_is_half(value->type)) return (GateReading){0};
  GateReading reading = gate_read_curve(graph, wide, match);
  Value *widened = reading.argument;
  if (!widened || node_scalar_op(widened->producer) != OP_CAST) return (GateReading){0};
  reading.argument = node_input(widened->producer, 0);
  bool fits = reading.argument->type == value->type &&
              (!match || (match_cover(match, value) && match_cover(match, widened)));
  return fits ? reading : (GateReading){0};
}

GateReading gate_read_curve(Graph *graph, Value *value, Match *match) {
  if (!is_within_reach(value, match)) return (GateReading){0};
  if (node_scalar_op(value->producer) == OP_CAST) return read_widened(graph, value, match);
  Match found = match_new(graph, NULL);
  found.quiet = true;
  for (int i = 0; i < COUNT_OF(curves); i++)
    if (try_form(&found, curves[i].pattern, value, match))
      return (GateReading){match_get(&found, X), curve_of(&found, curves[i].name)};
  return (GateReading){0};
}

GateReading gate_read_line(Graph *graph, Value *value, Match *match) {
  Match found = match_new(graph, NULL);
  found.quiet = true;
  if (!is_within_reach(value, match) || !try_form(&found, &affine, value, match))
    return (GateReading){value, function_named("Affine", 1, 0)};
  return (GateReading){match_get(&found, X),
                       function_named("Affine", inner_scale(&found), number_or(&found, TERM, 0))};
}

static const char *check_symmetric(const Match *match, const Value *value) {
  (void)value;
  double high = match_number(match, HIGH);
  return high > 0 && number_or(match, LOW, 0) == -high ? NULL : "other bounds";
}

static const Pattern clip = ONLY_IF(check_symmetric, "bounds of one size", USE(bounded));

GateReading gate_read_clip(Graph *graph, Value *value, Match *match) {
  Match found = match_new(graph, NULL);
  found.quiet = true;
  if (!is_within_reach(value, match) || !try_form(&found, &clip, value, match))
    return (GateReading){0};
  return (GateReading){match_get(&found, X), .bound = match_number(&found, HIGH)};
}

const char *describe_function(Context *cx, GateFunction function) {
  const NamedActivation *named = activation_by_function(function);
  if (gate_functions_equal(function, function_named("Affine", 1, 0))) return "no function";
  if (named->parameters == 0) return named->name;
  if (named->parameters == 1) return pool_format(cx, "%s(%g)", named->name, function.alpha);
  return pool_format(cx, "%s(%g, %g)", named->name, function.alpha, function.beta);
}

bool gate_function_is(GateFunction function, const char *name) {
  return function.apply == activation_by_name(name)->function.apply;
}

bool gate_functions_equal(GateFunction a, GateFunction b) {
  return a.apply == b.apply && a.alpha == b.alpha && a.beta == b.beta;
}

bool gate_function_is_symmetric(GateFunction function) {
  return gate_function_is(function, "Sigmoid") || (gate_function_is(function, "HardSigmoid") &&
                                                   number_is_close(TYPE_F32, function.beta, 0.5));
}
