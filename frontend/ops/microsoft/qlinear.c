// Operators from codes to codes, with one scale and zero point to a tensor. Each is its float twin
// between two conversions, which is the form that passes turn into integer arithmetic.
#include "frontend/ops/onnx/quantize.h"
#include "frontend/ops/onnx/shared.h"
#include "frontend/ops/onnx/window.h"

enum { SLOTS_OF_OPERAND = 3 }; // its codes, its scale and its zero point

// The scale at `slot`, and the zero point after it.
static Quantity read_parameters(Call *call, int slot, DType type) {
  Context *cx = call->cx;
  Value *scale = required_scalar(call, slot, "a scale");
  Value *zero = scalar_input(call, slot + 1, "a zero point");
  return (Quantity){.scale = require_type(cx, "a scale", scale, 1U << TYPE_F32),
                    .zero = zero ? require_type(cx, "a zero point", zero, 1U << type) : NULL};
}

static Value *dequantized(Call *call, Value *codes, int scale_slot) {
  require_type(call->cx, "a quantised input", codes, TYPES_BYTE);
  const Quantity x = read_parameters(call, scale_slot, codes->type);
  return build_dequantize(call->b, (Conversion){0}, codes, x.scale, x.zero);
}

static Value *quantized(Call *call, Value *numbers, DType type, int scale_slot) {
  const Quantity y = read_parameters(call, scale_slot, type);
  return build_quantize(call->b, (Conversion){type}, numbers, y.scale, y.zero);
}

static Value *operand(Call *call, int slot) {
  return dequantized(call, input(call, slot), slot + 1);
}

// The result has the type of the codes at `like_slot`.
static void set_result(Call *call, Value *y, int scale_slot, int like_slot) {
  set_output(call, 0, quantized(call, y, input(call, like_slot)->type, scale_slot));
}

static void set_unary_result(Call *call, Value *y) { set_result(call, y, SLOTS_OF_OPERAND, 0); }

static void import_binary(Call *call) {
  Value *x = operand(call, 0), *y = operand(call, SLOTS_OF_OPERAND);
  set_result(call, build_binary(call->b, call->op->variant, x, y), 2 * SLOTS_OF_OPERAND, 0);
}

static void import_where(Call *call) {
  enum { CONDITION, X, Y = X + SLOTS_OF_OPERAND, Z_SCALE = Y + SLOTS_OF_OPERAND };
  Value *x = operand(call, X), *y = operand(call, Y);
  set_result(call, choose(call->b, input(call, CONDITION), x, y), Z_SCALE, X);
}

static void import_concat(Call *call) {
  enum { Y_SCALE, Y_ZERO, FIRST_PART };
  if ((call->input_count - FIRST_PART) % SLOTS_OF_OPERAND != 0)
    fail(call->cx, "it has %d inputs, and needs a scale and a zero point for each tensor",
         call->input_count);
  Values parts = {0};
  for (int slot = FIRST_PART; slot < call->input_count; slot += SLOTS_OF_OPERAND)
    PUSH(call->cx, &parts, operand(call, slot));
  require_attribute(call, "axis");
  const int axis = attribute_axis(call, 0, rank_of(parts.items[0]));
  set_result(call, build_concat(call->b, parts, axis), Y_SCALE, FIRST_PART);
}

static void import_sigmoid(Call *call) {
  set_unary_result(call, activated(call, "Sigmoid", "", operand(call, 0)));
}

static void import_leaky_relu(Call *call) {
  set_unary_result(call, activated(call, "LeakyRelu", "", operand(call, 0)));
}

static void import_softmax(Call *call) {
  Value *x = operand(call, 0);
  const int axis = attribute_axis(call, -1, rank_of(x));
  set_unary_result(call, softmax_in_opset(call->b, x, axis, attribute_count(call, "opset")));
}

// Unlike AveragePool, it counts the part of a window that hangs past the padding as padding too.
static Value *average_pooled(Call *call, Value *x) {
  PoolAttributes pool = read_average_pool(call, x);
  for (int i = 0; pool.kind == POOL_AVERAGE_PADDED && i < pool.window.rank; i++) {
    pool.window.pad_end[i] = extent_add(pool.window.pad_end[i], pool.overhang[i]);
    pool.overhang[i] = 0;
  }
  return build_pool(call->b, pool, x);
}

enum { WINDOWS, WHOLE_IMAGE };

// The axes move on the codes, so that nothing stands between the pool and its conversions.
static void import_average_pool(Call *call) {
  Builder *b = call->b;
  const bool is_global = call->op->variant == WHOLE_IMAGE;
  Value *codes = is_global ? ranked_input(call, 0, "X", 3, MAX_RANK) : image_input(call, 0, "X");
  const int channels = attribute_flag(call, "channels_last", false) ? rank_of(codes) - 1 : 1;
  Value *x = dequantized(call, build_move_axis(b, codes, channels, 1), 1);
  Value *y = is_global ? globally_averaged(call, x) : average_pooled(call, x);
  y = quantized(call, y, codes->type, SLOTS_OF_OPERAND);
  set_output(call, 0, build_move_axis(b, y, 1, channels));
}

const Operator microsoft_qlinear_operators[] = {
    {"DequantizeLinear", 1, 2, 3, TYPES_CODE | 1 << TYPE_I32, import_dequantize},
    {"QLinearAdd", 1, 7, 8, TYPES_BYTE, import_binary, OP_ADD},
    {"QLinearAveragePool", 1, 4, 5, TYPES_BYTE, import_average_pool, WINDOWS},
    {"QLinearConcat", 1, 5, VARIADIC, 1 << TYPE_F32, import_concat},
    {"QLinearGlobalAveragePool", 1, 5, 5, TYPES_BYTE, import_average_pool, WHOLE_IMAGE},
    {"QLinearLeakyRelu", 1, 4, 5, TYPES_BYTE, import_leaky_relu},
    {"QLinearMul", 1, 7, 8, TYPES_BYTE, import_binary, OP_MUL},
    {"QLinearSigmoid", 1, 4, 5, TYPES_BYTE, import_sigmoid},
    {"QLinearSoftmax", 1, 5, 5, TYPES_BYTE, import_softmax},
    {"QLinearWhere", 1, 9, 9, TYPES_BOOL, import_where},
    {"QuantizeLinear", 1, 2, 3, TYPES_FLOAT, import_quantize},
    {0},
};
