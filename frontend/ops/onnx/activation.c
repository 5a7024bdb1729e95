// Activation functions. Those with a scalar operation of their own become one node, which fusion
// can make a kernel's epilogue.
#include "frontend/ops/onnx/activation.h"

#include "frontend/ops/compose.h"

#include <strings.h>

// They share the signature of a GateFunction, though few take both parameters.
#define ACTIVATION(name)                                                                           \
  static Value *name(Builder *b, Value *x, __attribute__((unused)) double alpha,                   \
                     __attribute__((unused)) double beta)

ACTIVATION(relu) { return build_unary(b, OP_RELU, x); }
ACTIVATION(sigmoid) { return build_unary(b, OP_SIGMOID, x); }
ACTIVATION(plain_tanh) { return build_unary(b, OP_TANH, x); }
ACTIVATION(leaky_relu) { return build_with_number(b, OP_LEAKY_RELU, x, alpha); }
ACTIVATION(affine) { return offset_by(b, scaled_by(b, x, alpha), beta); }

ACTIVATION(hard_sigmoid) {
  return build_activation(b, (Activation){OP_HARD_SIGMOID, alpha, beta}, x);
}

ACTIVATION(scaled_tanh) {
  return scaled_by(b, build_unary(b, OP_TANH, scaled_by(b, x, beta)), alpha);
}

ACTIVATION(thresholded_relu) { return zero_unless(b, less(b, like(b, x, alpha), x), x); }

ACTIVATION(elu) {
  Value *curve = scaled_by(b, build_unary(b, OP_EXPM1, x), alpha);
  return choose(b, build_with_number(b, OP_LESS, x, 0), curve, x);
}

ACTIVATION(celu) {
  Value *curve = build_unary(b, OP_EXPM1, build_with_number(b, OP_DIV, x, alpha));
  curve = scaled_by(b, curve, alpha);
  return choose(b, build_with_number(b, OP_LESS, x, 0), curve, x);
}

ACTIVATION(softsign) { return divide(b, x, offset_by(b, build_unary(b, OP_ABS, x), 1)); }

// log(1 + exp(x)), in a form that cannot overflow.
ACTIVATION(softplus) {
  Value *decay = build_unary(b, OP_EXP, build_unary(b, OP_NEG, build_unary(b, OP_ABS, x)));
  Value *rounding = build_unary(b, OP_LOG1P, decay);
  return add(b, build_unary(b, OP_RELU, x), rounding);
}

ACTIVATION(parametric_softplus) {
  return scaled_by(b, softplus(b, scaled_by(b, x, beta), 0, 0), alpha);
}

ACTIVATION(mish) { return mul(b, x, build_unary(b, OP_TANH, softplus(b, x, 0, 0))); }

ACTIVATION(swish) {
  if (alpha == 1) return build_unary(b, OP_SILU, x);
  return mul(b, x, build_unary(b, OP_SIGMOID, scaled_by(b, x, alpha)));
}

static const NamedActivation activations[] = {
    {"Affine", 2, {affine, 1, 0}},
    {"Celu", 1, {celu, 1}},
    {"Elu", 1, {elu, 1}},
    {"HardSigmoid", 2, {hard_sigmoid, 0.2F, 0.5}},
    {"LeakyRelu", 1, {leaky_relu, 0.01F}},
    {"Mish", 0, {mish}},
    {"ParametricSoftplus", 2, {parametric_softplus, 1, 1}},
    {"Relu", 0, {relu}},
    {"ScaledTanh", 2, {scaled_tanh, 1, 1}},
    {"Sigmoid", 0, {sigmoid}},
    {"Softplus", 0, {softplus}},
    {"Softsign", 0, {softsign}},
    {"Swish", 1, {swish, 1}},
    {"Tanh", 0, {plain_tanh}},
    {"ThresholdedRelu", 1, {thresholded_relu, 1}},
};

const NamedActivation *activation_named(const char *name) {
  for (int i = 0; i < COUNT_OF(activations); i++)
    if (strcasecmp(name, activations[i].name) == 0) return &activations[i];
  return NULL;
}

enum { ONE_STEP, SEVERAL_STEPS };

static void import_activation(Call *call) {
  Builder *b = call->b;
  GateFunction function = activation_named(call->op->name)->function;
  double alpha = attribute_float(call, "alpha", function.alpha);
  double beta = attribute_float(call, "beta", function.beta);
  Value *x = input(call, 0);
  Value *y = function.apply(b, call->op->variant == ONE_STEP ? x : widened(b, x), alpha, beta);
  set_output(call, 0, build_cast(b, y, x->type));
}

static void import_selu(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  Value *y = elu(b, widened(b, x), attribute_float(call, "alpha", 1.6732632F), 0);
  y = scaled_by(b, y, attribute_float(call, "gamma", 1.050701F));
  set_output(call, 0, build_cast(b, y, x->type));
}

static void import_gelu(Call *call) {
  ScalarOp op = ATTRIBUTE_CHOICE(call, "approximate", "none", "tanh") ? OP_GELU_TANH : OP_GELU;
  set_output(call, 0, build_unary(call->b, op, input(call, 0)));
}

static void import_prelu(Call *call) {
  Value *x = input(call, 0), *slope = input(call, 1);
  // Before opset 7 a vector of slopes had one for each channel.
  if (call->opset < 7 && rank_of(slope) == 1 && rank_of(x) > 2)
    slope = placed_at(call->b, slope, 1, rank_of(x));
  require_broadcast(call->cx, "slope", slope, x->shape);
  set_output(call, 0, build_binary(call->b, OP_LEAKY_RELU, x, slope));
}

static void import_shrink(Call *call) {
  Builder *b = call->b;
  double bias = attribute_float(call, "bias", 0), limit = attribute_float(call, "lambd", 0.5);
  Value *x = as_real(b, input(call, 0));
  Value *is_high = less(b, like(b, x, limit), x), *is_low = less(b, x, like(b, x, -limit));
  Value *y = zero_unless(b, is_high, offset_by(b, x, -bias));
  y = choose(b, is_low, offset_by(b, x, bias), y);
  set_output(call, 0, build_cast(b, y, input(call, 0)->type));
}

const Operator activation_operators[] = {
    {"Celu", 12, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"Elu", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"Gelu", 20, 1, 1, TYPES_FLOAT, import_gelu},
    {"HardSigmoid", 1, 1, 1, TYPES_FLOAT, import_activation, ONE_STEP},
    {"LeakyRelu", 1, 1, 1, TYPES_FLOAT, import_activation, ONE_STEP},
    {"Mish", 18, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"PRelu", 1, 2, 2, TYPES_NUMBER, import_prelu},
    {"Relu", 1, 1, 1, TYPES_FLOAT | TYPES_SIGNED, import_activation, ONE_STEP},
    {"Selu", 1, 1, 1, TYPES_FLOAT, import_selu},
    {"Shrink", 9, 1, 1, TYPES_NUMBER, import_shrink},
    {"Sigmoid", 1, 1, 1, TYPES_FLOAT, import_activation, ONE_STEP},
    {"Softplus", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"Softsign", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"Swish", 24, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"Tanh", 1, 1, 1, TYPES_FLOAT, import_activation, ONE_STEP},
    {"ThresholdedRelu", 1, 1, 1, TYPES_FLOAT, import_activation, ONE_STEP},
    // Experimental, and withdrawn.
    {"Affine", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"ParametricSoftplus", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {"ScaledTanh", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
    {0},
};
