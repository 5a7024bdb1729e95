// Float operators that ONNX Runtime's optimiser has joined. They are taken apart again, and the
// passes choose their own fusions.
#include "frontend/ops/onnx/shared.h"
#include "frontend/ops/onnx/window.h"
#include "ir/activation.h"

#include <string.h>

static void import_gelu(Call *call) {
  Value *x = input(call, 0);
  if (has_input(call, 1)) {
    const Extent width = extent_of(ranked_input(call, 0, "X", 1, MAX_RANK), -1);
    x = add(call->b, x, optional_operand(call, 1, "bias", x->type, SHAPE(width)));
  }
  set_output(call, 0, build_unary(call->b, call->op->variant, x));
}

static void import_quick_gelu(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0);
  const double alpha = attribute_float(call, "alpha", 1.702F);
  Value *y = activation_by_name("Swish")->function.apply(b, widened(b, x), alpha, 0);
  set_output(call, 0, build_cast(b, y, x->type));
}

// With the batch flag, the operand's first axis is the matrix's. A vector is never transposed.
static Value *matmul_operand(Call *call, int slot, const char *transposed, const char *batch_flag) {
  Value *x = input(call, slot);
  const int last = rank_of(x) - 1;
  if (attribute_flag(call, batch_flag, false))
    x = build_move_axis(call->b, require_rank(call->cx, slot ? "B" : "A", x, 3, MAX_RANK), 0,
                        last - 1);
  return last > 0 && attribute_flag(call, transposed, false)
             ? build_move_axis(call->b, x, last, last - 1)
             : x;
}

static void import_fused_matmul(Call *call) {
  Value *x = matmul_operand(call, 0, "transA", "transBatchA");
  Value *y = matrix_product(call->b, x, matmul_operand(call, 1, "transB", "transBatchB"));
  set_output(call, 0, scaled_by(call->b, y, attribute_float(call, "alpha", 1)));
}

static void import_fused_gemm(Call *call) {
  Value *y = gemm_of_inputs(call);
  const char *name = attribute_string(call, "activation", "");
  set_output(call, 0, *name ? activated(call, name, "activation_", y) : y);
}

static Activation read_conv_activation(Call *call) {
  static const struct {
    const char *name;
    ScalarOp op;
    int parameters;
  } known[] = {
      {"", OP_NONE},
      {"Clip", OP_CLAMP, 2},
      {"HardSigmoid", OP_HARD_SIGMOID, 2},
      {"HardSwish", OP_HARD_SWISH},
      {"LeakyRelu", OP_LEAKY_RELU, 1},
      {"Relu", OP_RELU},
      {"Sigmoid", OP_SIGMOID},
      {"Tanh", OP_TANH},
  };
  const char *name = attribute_string(call, "activation", "");
  const Floats given = attribute_floats(call, "activation_params");
  for (int i = 0; i < COUNT_OF(known); i++) {
    if (strcmp(name, known[i].name) != 0) continue;
    const int count = known[i].parameters;
    if (count) require_count(call->cx, "activation_params", given.count, count);
    return (Activation){known[i].op, count > 0 ? given.items[0] : 0,
                        count > 1 ? given.items[1] : 0};
  }
  fail(call->cx, "unknown activation '%s'", quote_for_terminal(call->cx, name));
}

static void import_fused_conv(Call *call) {
  Value *x = image_input(call, 0, "X"), *weights = input(call, 1);
  Value *y = convolved(call, x, weights, optional_input(call, 2));
  Value *residual = optional_operand(call, 3, "Z", y->type, y->shape);
  if (residual) y = add(call->b, y, residual);
  set_output(call, 0, build_activation(call->b, read_conv_activation(call), y));
}

const Operator microsoft_fused_operators[] = {
    {"BiasGelu", 1, 2, 2, TYPES_FLOAT, import_gelu, OP_GELU},
    {"FastGelu", 1, 1, 2, TYPES_FLOAT, import_gelu, OP_GELU_TANH},
    {"FusedConv", 1, 2, 4, TYPES_FLOAT, import_fused_conv},
    {"FusedGemm", 1, 2, 3, TYPES_FLOAT, import_fused_gemm},
    {"FusedMatMul", 1, 2, 2, TYPES_FLOAT, import_fused_matmul},
    {"Gelu", 1, 1, 1, TYPES_FLOAT, import_gelu, OP_GELU},
    {"QuickGelu", 1, 1, 1, TYPES_FLOAT, import_quick_gelu},
    {0},
};
