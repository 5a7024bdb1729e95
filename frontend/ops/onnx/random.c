// The random operators, and Dropout. A random number is a hash of the node's seed and the element's
// position, so it needs no state, and every run on every target draws the same numbers. Only
// in a training step does the seed change from run to run.
#include "frontend/ops/compose.h"

#include <math.h>

static Value *bits(Builder *b, uint64_t number) {
  return build_scalar(b, TYPE_U64, (Scalar){.u = number});
}

static Value *xor_shifted(Builder *b, Value *x, int distance) {
  return build_binary(b, OP_BIT_XOR, x, build_binary(b, OP_SHIFT_RIGHT, x, bits(b, distance)));
}

// Output number `counter` of the SplitMix64 generator.
static Value *hashed(Builder *b, Value *seed, Value *counter) {
  Value *x = add(b, mul(b, counter, bits(b, 0x9E3779B97F4A7C15)), seed);
  x = mul(b, xor_shifted(b, x, 30), bits(b, 0xBF58476D1CE4E5B9));
  x = mul(b, xor_shifted(b, x, 27), bits(b, 0x94D049BB133111EB));
  return xor_shifted(b, x, 31);
}

static void require_outside_regions(const Call *call) {
  if (call->b->region != call->b->graph->body)
    fail(call->cx, "random numbers cannot be drawn inside If, Loop or Scan at run time");
}

// Two numbers that no other node or run of a training step has.
static Value *seeds_of_this_run(Call *call) {
  Builder *b = call->b;
  const RandomStates states = random_states(call);
  Value *seed = hashed(b, build_bitcast(b, states.seed, TYPE_U64), bits(b, 1));
  seed = hashed(b, seed, build_bitcast(b, states.offset, TYPE_U64));
  Value *counters = build_cast(b, build_iota(b, 1, 0, 2), TYPE_U64);
  return hashed(b, seed, add(b, counters, bits(b, 2 * (uint64_t)states.stream)));
}

// A node without a seed takes its place in the graph for one, so that no two draw alike.
static Value *read_seed(Call *call, bool is_integer) {
  Builder *b = call->b;
  require_outside_regions(call);
  if (call_trains(call)) return build_pick(b, seeds_of_this_run(call), 0, 0);
  if (!has_attribute(call, "seed")) return bits(b, (uint64_t)b->graph->value_count);
  Scalar seed = is_integer ? (Scalar){.i = attribute_int(call, "seed", 0)}
                           : (Scalar){.f = attribute_float(call, "seed", 0)};
  return bits(b, seed.u);
}

// A list of float64 numbers in [0, 1), with no more digits than `type` has: rounding must not make
// one 1. One seed has a separate sequence for each `stream`.
//
// Shaping them is left until last, since a list whose length varies still folds.
static Value *uniform(Builder *b, Value *seed, int stream, Extent count, DType type) {
  int digits = type == TYPE_BF16 ? 8 : type == TYPE_F16 ? 11 : type == TYPE_F32 ? 24 : 53;
  Value *counter = build_iota(b, 1, 0, count);
  Value *key = hashed(b, seed, bits(b, 1 + stream));
  Value *x = hashed(b, key, build_cast(b, counter, TYPE_U64));
  x = build_binary(b, OP_SHIFT_RIGHT, x, bits(b, 64 - digits));
  return scaled_by(b, build_cast(b, x, TYPE_F64), ldexp(1, -digits));
}

// Box and Muller's transform.
static Value *normal(Builder *b, Value *seed, Extent count) {
  Value *tail = build_unary(b, OP_NEG, uniform(b, seed, 0, count, TYPE_F64));
  Value *radius = build_unary(b, OP_SQRT, scaled_by(b, build_unary(b, OP_LOG1P, tail), -2));
  Value *angle = scaled_by(b, uniform(b, seed, 1, count, TYPE_F64), 2 * M_PI);
  return mul(b, radius, build_unary(b, OP_COS, angle));
}

enum { UNIFORM, NORMAL };

static void import_random(Call *call) {
  Builder *b = call->b;
  Value *model = optional_input(call, 0), *seed = read_seed(call, false), *y = NULL;
  if (!model) require_attribute(call, "shape");
  Shape shape = model ? model->shape : shape_of_ints(call->cx, attribute_ints(call, "shape"));
  DType type = attribute_dtype(call, "dtype", model ? model->type : TYPE_F32);
  if (!dtype_is_float(type)) fail(call->cx, "dtype cannot be %s", dtype_name(type));
  shape_check(call->cx, shape);
  Extent count = shape_count(shape);
  if (call->op->variant == NORMAL) {
    y = scaled_by(b, normal(b, seed, count), attribute_float(call, "scale", 1));
    y = offset_by(b, y, attribute_float(call, "mean", 0));
  } else {
    double low = attribute_float(call, "low", 0), high = attribute_float(call, "high", 1);
    y = offset_by(b, scaled_by(b, uniform(b, seed, 0, count, type), high - low), low);
  }
  set_output(call, 0, build_reshape(b, build_cast(b, y, type), shape));
}

// Numbers to compare with probabilities of a given type, in that type once it is widened.
static Value *thresholds(Builder *b, Value *seed, Shape shape, const Value *probabilities) {
  DType type = probabilities->type;
  shape_check(b->graph->cx, shape);
  return build_reshape(b, build_cast(b, uniform(b, seed, 0, shape_count(shape), type), type),
                       shape);
}

static void import_bernoulli(Call *call) {
  Builder *b = call->b;
  Value *x = widened(b, input(call, 0));
  Value *y = less(b, thresholds(b, read_seed(call, false), x->shape, x), x);
  set_output(call, 0, build_cast(b, y, attribute_dtype(call, "dtype", input(call, 0)->type)));
}

// A sample is the number of classes whose cumulative probability a uniform number has reached.
static void import_multinomial(Call *call) {
  Builder *b = call->b;
  Value *x = widened(b, ranked_input(call, 0, "input", 2, 2));
  Extent last = extent_sub(
      require_extent(call, "the number of classes", extent_of(x, 1), 1, MAX_PARAMETER), 1);
  Shape shape =
      SHAPE(extent_of(x, 0), attribute_within(call, "sample_size", 1, 0, MAX_PARAMETER), 1);
  Value *cumulative = build_scan(b, OP_ADD, build_softmax(b, x, 1, false), 1);
  cumulative = build_unsqueeze(b, cumulative, 1);
  Value *draw = thresholds(b, read_seed(call, false), shape, x);
  draw = mul(b, draw, build_narrow(b, cumulative, 2, last, 1));
  Value *reached = at_most(b, build_narrow(b, cumulative, 2, 0, last), draw);
  reached = build_cast(b, reached, attribute_dtype(call, "dtype", TYPE_I32));
  set_output(call, 0, build_squeeze(b, build_reduce(b, OP_ADD, reached, axis_bit(2)), axis_bit(2)));
}

static bool is_zero(const Value *x) {
  double number;
  return value_is_number(x, &number) && number == 0;
}

static void drop_in_training_step(Call *call, Value *x, Value *ratio) {
  Builder *b = call->b;
  require_outside_regions(call);
  Value *key = build_cast(b, seeds_of_this_run(call), TYPE_U32);
  build_check(b, within(b, ratio, 0, 1), "the ratio is out of range, which is 0 to 1");
  set_output(call, 0, build_cast(b, build_dropout(b, x, key, ratio), input(call, 0)->type));
  if (!wants_output(call, 1)) return;
  Value *ones = build_filled(b, x->type, x->shape, 1);
  set_output(call, 1, build_cast(b, build_dropout(b, ones, key, ratio), TYPE_BOOL));
}

// Only a training_mode input, from opset 12 on, makes it drop anything.
static void import_dropout(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *training = scalar_input(call, 2, "training_mode");
  Value *kept = build_filled(b, TYPE_BOOL, x->shape, 1);
  Value *ratio = training ? scalar_input(call, 1, "ratio") : NULL;
  if (training && !is_zero(training) && !is_zero(ratio)) {
    Value *wide = widened(b, x);
    ratio = ratio ? build_cast(b, ratio, wide->type) : like(b, wide, 0.5);
    ratio = zero_unless(b, training, ratio);
    if (call_trains(call)) {
      drop_in_training_step(call, wide, ratio);
      return;
    }
    kept = at_most(b, ratio, thresholds(b, read_seed(call, true), x->shape, ratio));
    wide = divide(b, wide, sub(b, like(b, ratio, 1), ratio));
    x = build_cast(b, zero_unless(b, kept, wide), x->type);
  }
  set_output(call, 0, x);
  if (wants_output(call, 1))
    set_output(call, 1, call->opset < 10 ? build_filled(b, x->type, x->shape, 1) : kept);
}

const Operator random_operators[] = {
    {"Bernoulli", 15, 1, 1, TYPES_FLOAT, import_bernoulli},
    {"Dropout", 1, 1, 3, TYPES_FLOAT, import_dropout},
    {"Multinomial", 7, 1, 1, TYPES_FLOAT, import_multinomial},
    {"RandomNormal", 1, 0, 0, TYPES_FLOAT, import_random, NORMAL},
    {"RandomNormalLike", 1, 1, 1, TYPES_ANY, import_random, NORMAL},
    {"RandomUniform", 1, 0, 0, TYPES_FLOAT, import_random, UNIFORM},
    {"RandomUniformLike", 1, 1, 1, TYPES_ANY, import_random, UNIFORM},
    {0},
};
