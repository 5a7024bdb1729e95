// The rules that find activations, norms and softmax in their spelled-out forms.
#include "tests/fuse/model.h"

#include <math.h>

typedef struct {
  int form;
  double error; // added to one of the constants
  bool leaks;   // an inner value is a graph output
  DType type;
} Variant;

static Graph *expect_fused(Spelling *spelling, Variant variant, const char *rule) {
  Graph *graph = FUSE(spelling, &variant, .tolerance = variant.type ? 2e-2 : 0);
  cr_expect_eq(fusions(graph, rule), 1, "%s, form %d", rule, variant.form);
  cr_expect_eq(count_steps(graph), 1, "%s, form %d", rule, variant.form);
  return graph;
}

static void expect_missed(Spelling *spelling, Variant variant, const char *rule, const char *why) {
  Graph *graph = FUSE(spelling, &variant);
  cr_expect_eq(fusions(graph, rule), 0, "%s, form %d", rule, variant.form);
  EXPECT_REMARK(graph, why);
}

static Value *power(Model *m, Value *x, double y) { return binary(m, OP_POW, x, number(m, y)); }

static Value *gelu_curve(Model *m, Value *x, const Variant *v) {
  double cubic = 0.044715 + v->error, slope = sqrt(2 / M_PI);
  switch (v->form / 4) {
  case 0: return unary(m, OP_ERF, over(m, x, sqrt(2) + v->error));
  case 1: return unary(m, OP_ERF, times(m, x, sqrt(0.5)));
  case 2: return unary(m, OP_TANH, times(m, add(m, x, times(m, power(m, x, 3), cubic)), slope));
  case 3:
    return unary(m, OP_TANH, times(m, add(m, x, mul(m, mul(m, times(m, x, cubic), x), x)), slope));
  case 4:
    return unary(m, OP_TANH, add(m, times(m, x, slope), times(m, power(m, x, 3), slope * cubic)));
  default:
    return unary(m, OP_TANH, mul(m, times(m, x, slope), plus(m, mul(m, times(m, x, cubic), x), 1)));
  }
}

static void gelu(Model *m, const void *variant) {
  const Variant *v = variant;
  Value *x = model_input(m, SHAPE(ranged(m, "batch", 3), 7)), *curve = gelu_curve(m, x, v);
  if (v->leaks) output(m, curve);
  switch (v->form % 4) {
  case 0: output(m, mul(m, x, times(m, plus(m, curve, 1), 0.5))); break;
  case 1: output(m, mul(m, times(m, x, 0.5), plus(m, curve, 1))); break;
  case 2: output(m, over(m, mul(m, x, plus(m, curve, 1)), 2)); break;
  default: output(m, mul(m, x, plus(m, times(m, curve, 0.5), 0.5))); break;
  }
}

Test(gelu, every_curve_in_every_grouping) {
  for (int form = 0; form < 24; form++) {
    Graph *graph = expect_fused(gelu, (Variant){form}, "gelu");
    cr_expect_eq(node_scalar_op(find_node(graph, PRIM_MAP)), form < 8 ? OP_GELU : OP_GELU_TANH);
  }
}

Test(gelu, near_misses) {
  expect_missed(gelu, (Variant){0, 0.01}, "gelu", "expected a factor of 0.707107, found 0.702");
  expect_missed(gelu, (Variant){8, 0.001}, "gelu", "expected a factor of 0.044715, found 0.045715");
  expect_missed(gelu, (Variant){1, .leaks = true}, "gelu", "is a graph output");
}

static void swish(Model *m, const void *variant) {
  const Variant *v = variant;
  Value *x = model_input(m, SHAPE(ranged(m, "batch", 3), 7)), *zero = number(m, 0),
        *six = number(m, 6 + v->error);
  Value *denominator = plus(m, unary(m, OP_EXP, times(m, x, -1)), 1), *gate;
  switch (v->form) {
  case 0: gate = unary(m, OP_SIGMOID, x); break;
  case 1: gate = unary(m, OP_RECIPROCAL, denominator); break;
  case 2: gate = binary(m, OP_DIV, number(m, 1 + v->error), denominator); break;
  case 3: output(m, binary(m, OP_DIV, x, denominator)); return;
  case 4:
    gate = ternary(m, OP_HARD_SIGMOID, x, number(m, 1.0 / 6 + v->error), number(m, 0.5));
    break;
  case 5: gate = over(m, ternary(m, OP_CLAMP, plus(m, x, 3), zero, six), 6); break;
  case 6:
    gate = ternary(m, OP_CLAMP, plus(m, over(m, x, 6 + v->error), 0.5), zero, number(m, 1));
    break;
  default: gate = over(m, binary(m, OP_MIN, binary(m, OP_MAX, plus(m, x, 3), zero), six), 6); break;
  }
  if (v->leaks) output(m, gate);
  output(m, mul(m, x, gate));
}

Test(swish, soft_and_hard) {
  for (int form = 0; form < 8; form++)
    expect_fused(swish, (Variant){form}, form < 4 ? "silu" : "hardswish");
}

Test(swish, near_misses) {
  expect_missed(swish, (Variant){0, .leaks = true}, "silu", "silu: no match");
  expect_missed(swish, (Variant){2, 1}, "sigmoid", "expected a numerator of 1, found 2");
  expect_missed(swish, (Variant){4, 0.2 - 1.0 / 6}, "hardswish", "expected 0.166667, found 0.2");
  expect_missed(swish, (Variant){5, 1}, "hardswish", "expected 6, found 7");
  expect_missed(swish, (Variant){6, -1}, "hardswish", "a factor of 0.166667, found 0.2");
}

enum { DIVIDED, RECIPROCAL, POWER, TWO_AXES, DISTRIBUTED, MIDDLE_AXIS, MIXED_AXES, UNBIASED };

static Value *mean(Model *m, Value *x, Axes axes) {
  return named(m, build_mean(op(m, "ReduceMean"), x, axes));
}

static Value *norm_of(Model *m, const Variant *v, bool centered) {
  if (v->type) m->type = v->type;
  const Extent length = ranged(m, "length", 6);
  Value *x = model_input(m, SHAPE(ranged(m, "batch", 2), length, length));
  Axes axes = v->form == TWO_AXES ? axes_between(1, 3) : axis_bit(v->form == MIDDLE_AXIS ? 1 : 2);
  Value *average = mean(m, x, v->form == MIXED_AXES ? axis_bit(1) : axes);
  Value *d = centered ? sub(m, x, average) : x;
  Value *square = v->form == RECIPROCAL ? mul(m, d, d) : power(m, d, 2);
  Value *variance =
      v->form == UNBIASED
          ? over(m, named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, square, axes)), 5)
          : mean(m, square, axes);
  if (v->leaks) output(m, variance);
  variance = plus(m, variance, 0.01);
  Shape row = v->form == TWO_AXES ? SHAPE(length, length) : SHAPE(length);
  Value *scale = weight(m, row), *shift = weight(m, row), *root = unary(m, OP_SQRT, variance), *y;
  if (v->form == DISTRIBUTED) {
    Value *gain = mul(m, unary(m, OP_RECIPROCAL, root), scale), *scaled = mul(m, x, gain);
    return add(m, scaled, sub(m, shift, mul(m, average, gain)));
  }
  if (v->form == RECIPROCAL || v->form == POWER)
    y = mul(m, d, v->form == POWER ? power(m, variance, -0.5) : unary(m, OP_RECIPROCAL, root));
  else
    y = binary(m, OP_DIV, d, root);
  return add(m, mul(m, y, scale), shift);
}

static void layer_norm(Model *m, const void *variant) { output(m, norm_of(m, variant, true)); }
static void rms_norm(Model *m, const void *variant) { output(m, norm_of(m, variant, false)); }

Test(norms, with_their_scale_and_shift) {
  for (int form = DIVIDED; form <= DISTRIBUTED; form++) {
    expect_fused(layer_norm, (Variant){form}, "layernorm");
    if (form != DISTRIBUTED) expect_fused(rms_norm, (Variant){form}, "rmsnorm");
  }
}

Test(norms, in_half_precision) {
  expect_fused(layer_norm, (Variant){.type = TYPE_F16}, "layernorm");
}

Test(norms, near_misses) {
  expect_missed(layer_norm, (Variant){MIDDLE_AXIS}, "layernorm", "found a mean over other axes");
  expect_missed(layer_norm, (Variant){UNBIASED}, "layernorm", "found a sum divided by 5");
  expect_missed(layer_norm, (Variant){.leaks = true}, "layernorm", "is a graph output");
  expect_missed(rms_norm, (Variant){MIDDLE_AXIS}, "rmsnorm", "found a mean over other axes");
  cr_expect_eq(fusions(FUSE(layer_norm, &(Variant){MIXED_AXES}), "layernorm"), 0);
}

static void softmax(Model *m, const void *variant) {
  const Variant *v = variant;
  Value *x = model_input(m, SHAPE(ranged(m, "batch", 2), ranged(m, "length", 6), 6));
  Value *top = named(m, build_reduce(op(m, "ReduceMax"), OP_MAX, x, axis_bit(v->form)));
  Value *e = unary(m, OP_EXP, sub(m, x, top));
  Axes summed = axis_bit(v->form + (int)v->error);
  output(m, binary(m, OP_DIV, e, named(m, build_reduce(op(m, "ReduceSum"), OP_ADD, e, summed))));
}

Test(softmax, along_any_axis) {
  for (int axis = 0; axis < 3; axis++) expect_fused(softmax, (Variant){axis}, "softmax");
}

Test(softmax, near_miss) {
  expect_missed(softmax, (Variant){1, 1}, "softmax", "one along other axes");
}
