// Those with a scalar operation of their own become one node, which fusion can make a kernel's
// epilogue. passes/fuse/gate.c recognises the forms of the others.
#include "ir/activation.h"

#include <strings.h>

static Value *plus(Builder *b, Value *x, double term) {
  return term == 0 ? x : build_with_number(b, OP_ADD, x, term);
}

static Value *times(Builder *b, Value *x, double factor) {
  return factor == 1 ? x : build_with_number(b, OP_MUL, x, factor);
}

// They share the signature of a GateFunction, though few take both parameters.
#define ACTIVATION(name)                                                                           \
  static Value *name(Builder *b, Value *x, __attribute__((unused)) double alpha,                   \
                     __attribute__((unused)) double beta)

ACTIVATION(relu) { return build_unary(b, OP_RELU, x); }
ACTIVATION(sigmoid) { return build_unary(b, OP_SIGMOID, x); }
ACTIVATION(plain_tanh) { return build_unary(b, OP_TANH, x); }
ACTIVATION(leaky_relu) { return build_with_number(b, OP_LEAKY_RELU, x, alpha); }
ACTIVATION(affine) { return plus(b, times(b, x, alpha), beta); }

ACTIVATION(hard_sigmoid) {
  return build_activation(b, (Activation){OP_HARD_SIGMOID, alpha, beta}, x);
}

ACTIVATION(scaled_tanh) { return times(b, build_unary(b, OP_TANH, times(b, x, beta)), alpha); }

ACTIVATION(thresholded_relu) {
  Value *is_above = build_binary(b, OP_LESS, build_number(b, x->type, alpha), x);
  return build_ternary(b, OP_SELECT, is_above, x, build_number(b, x->type, 0));
}

ACTIVATION(elu) {
  Value *curve = times(b, build_unary(b, OP_EXPM1, x), alpha);
  return build_ternary(b, OP_SELECT, build_with_number(b, OP_LESS, x, 0), curve, x);
}

ACTIVATION(celu) {
  Value *curve = build_unary(b, OP_EXPM1, build_with_number(b, OP_DIV, x, alpha));
  curve = times(b, curve, alpha);
  return build_ternary(b, OP_SELECT, build_with_number(b, OP_LESS, x, 0), curve, x);
}

ACTIVATION(softsign) { return build_binary(b, OP_DIV, x, plus(b, build_unary(b, OP_ABS, x), 1)); }

// log(1 + exp(x)), in a form that cannot overflow.
ACTIVATION(softplus) {
  Value *decay = build_unary(b, OP_EXP, build_unary(b, OP_NEG, build_unary(b, OP_ABS, x)));
  Value *rounding = build_unary(b, OP_LOG1P, decay);
  return build_binary(b, OP_ADD, build_unary(b, OP_RELU, x), rounding);
}

ACTIVATION(parametric_softplus) { return times(b, softplus(b, times(b, x, beta), 0, 0), alpha); }

ACTIVATION(mish) {
  return build_binary(b, OP_MUL, x, build_unary(b, OP_TANH, softplus(b, x, 0, 0)));
}

ACTIVATION(swish) {
  if (alpha == 1) return build_unary(b, OP_SILU, x);
  return build_binary(b, OP_MUL, x, build_unary(b, OP_SIGMOID, times(b, x, alpha)));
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

const NamedActivation *activation_by_name(const char *name) {
  for (int i = 0; i < COUNT_OF(activations); i++)
    if (strcasecmp(name, activations[i].name) == 0) return &activations[i];
  return NULL;
}

const NamedActivation *activation_by_function(GateFunction function) {
  for (int i = 0; i < COUNT_OF(activations); i++)
    if (activations[i].function.apply == function.apply) return &activations[i];
  return NULL;
}
