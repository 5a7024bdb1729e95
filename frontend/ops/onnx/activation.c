// The activation operators. Most are functions of ir/activation.h.
#include "ir/activation.h"
#include "frontend/ops/onnx/shared.h"

#include <string.h>

enum { ONE_STEP, SEVERAL_STEPS };

static double parameter(Call *call, const char *prefix, const char *name, double fallback) {
  return attribute_float(call, pool_format(call->cx, "%s%s", prefix, name), fallback);
}

Value *activated(Call *call, const char *name, const char *prefix, Value *x) {
  if (strcmp(name, "Selu") == 0) {
    const double alpha = parameter(call, prefix, "alpha", 1.6732632F);
    Value *y = activation_by_name("Elu")->function.apply(call->b, x, alpha, 0);
    return scaled_by(call->b, y, parameter(call, prefix, "gamma", 1.050701F));
  }
  const NamedActivation *named = activation_by_name(name);
  if (!named) fail(call->cx, "unknown activation '%s'", quote_for_terminal(call->cx, name));
  const double alpha = parameter(call, prefix, "alpha", named->function.alpha);
  const double beta = parameter(call, prefix, "beta", named->function.beta);
  return named->function.apply(call->b, x, alpha, beta);
}

static void import_activation(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  Value *y = activated(call, call->op->name, "", call->op->variant == ONE_STEP ? x : widened(b, x));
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
  slope = conform_broadcast(call, "slope", slope, x->shape);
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
    {"Selu", 1, 1, 1, TYPES_FLOAT, import_activation, SEVERAL_STEPS},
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
