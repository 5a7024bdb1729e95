// Matrix products and convolutions of codes, whose sums are exact in int32.
#include "frontend/ops/onnx/quantize.h"
#include "frontend/ops/onnx/window.h"

static bool is_one_or_each_column(const Value *parameter, int columns_axis) {
  return !parameter || shape_count(parameter->shape) == 1 ||
         shape_count(parameter->shape) == extent_of(parameter, columns_axis);
}

// Has the product itself requantise, where the zero point is known.
static bool absorb_requantization(Requantization result, int columns_axis, Quantization *out,
                                  Value **inputs) {
  double zero = 0;
  out->type = TYPE_I32;
  if (!result.factor || !value_is_number(result.zero, &zero) ||
      !is_one_or_each_column(result.factor, columns_axis))
    return false;
  out->type = result.zero->type;
  out->codes = codes_of_type(out->type, 0, (int32_t)zero);
  inputs[NARROW_SCALE] = result.factor;
  return true;
}

static Value *requantized(Call *call, Value *sums, Requantization result) {
  Builder *b = call->b;
  if (!result.factor) return sums;
  const AcCodes codes = codes_of_type(result.zero->type, 0, 0);
  Value *factor = conform_broadcast(call, "the product of the scales", result.factor, sums->shape);
  Value *y = build_binary(b, OP_RESCALE, sums, build_bitcast(b, factor, TYPE_I32));
  y = add(b, y, build_cast(b, result.zero, TYPE_I32));
  return build_cast(b, clamped(b, y, codes.low, codes.high), result.zero->type);
}

static Value *zero_of(Builder *b, Quantity quantity) {
  return quantity.zero ? build_cast(b, quantity.zero, quantity.codes->type) : NULL;
}

static Value *centered(Builder *b, Quantity quantity) {
  Value *x = build_cast(b, quantity.codes, TYPE_I32);
  return quantity.zero ? sub(b, x, build_cast(b, quantity.zero, TYPE_I32)) : x;
}

// Whether a narrow matmul can take these zero points and this bias.
static bool fits_narrow_matmul(Quantity x, Quantity w, const Value *bias) {
  return rank_of(x.codes) >= 2 && rank_of(w.codes) >= 2 && (!x.zero || rank_of(x.zero) == 0) &&
         is_one_or_each_column(w.zero, -1) && is_one_or_each_column(bias, -1);
}

static void place_factors(Builder *b, Quantity x, Quantity w, Value *bias, Value **inputs) {
  inputs[NARROW_X] = x.codes;
  inputs[NARROW_X_ZERO] = zero_of(b, x);
  inputs[NARROW_WEIGHTS] = w.codes;
  inputs[NARROW_ZERO] = zero_of(b, w);
  if (bias)
    inputs[NARROW_BIAS] = build_broadcast(b, flattened(b, bias), SHAPE(extent_of(w.codes, -1)));
}

static Value *plus_bias(Call *call, Value *y, Value *bias) {
  return bias ? add(call->b, y, conform_broadcast(call, "the bias", bias, y->shape)) : y;
}

Value *integer_product(Call *call, Quantity x, Quantity w, Value *bias, Requantization result) {
  Builder *b = call->b;
  if (!fits_narrow_matmul(x, w, bias)) {
    Value *sums = bias ? integer_product(call, x, w, NULL, (Requantization){0})
                       : matrix_product(b, centered(b, x), centered(b, w));
    return requantized(call, plus_bias(call, sums, bias), result);
  }
  Value *in[NARROW_INPUTS] = {0};
  place_factors(b, x, w, bias, in);
  MatmulAttributes how = {0};
  const bool is_done = absorb_requantization(result, -1, &how.quantization, in);
  Value *y = build_narrow_matmul(b, how, in);
  return is_done ? y : requantized(call, y, result);
}

Value *dequantized_product(Call *call, Quantity x, Quantity w, Value *bias) {
  Builder *b = call->b;
  if (bias) bias = build_cast(b, bias, TYPE_F32);
  if (!fits_narrow_matmul(x, w, bias) || rank_of(x.scale) > 0 ||
      !is_one_or_each_column(w.scale, -1)) {
    Value *sums = integer_product(call, x, w, NULL, (Requantization){0});
    Value *scale =
        conform_broadcast(call, "the product of the scales", mul(b, x.scale, w.scale), sums->shape);
    return plus_bias(call, mul(b, build_cast(b, sums, TYPE_F32), scale), bias);
  }
  Value *in[NARROW_INPUTS] = {[NARROW_SCALE] = w.scale, [NARROW_X_SCALE] = x.scale};
  place_factors(b, x, w, bias, in);
  return build_narrow_matmul(b, (MatmulAttributes){.quantization.type = TYPE_F32}, in);
}

static Value *integer_conv(Call *call, Quantity x, Quantity w, Value *bias, Requantization result) {
  Builder *b = call->b;
  ConvAttributes how = conv_read(call, &x.codes, w.codes);
  Value *in[NARROW_INPUTS] = {x.codes, w.codes,
                              bias, [NARROW_ZERO] = zero_of(b, w), [NARROW_X_ZERO] = zero_of(b, x)};
  const bool is_done = absorb_requantization(result, 0, &how.quantization, in);
  Value *y = build_narrow_conv(b, how, in);
  if (is_done || !result.factor) return y;
  result.factor = placed_at(b, flattened(b, result.factor), 1, rank_of(y));
  return requantized(call, y, result);
}

// A parameter of a matrix: one number, or one for each row (axis -2) or column (axis -1).
static Value *matrix_parameter(Call *call, int slot, const char *name, const Value *x, int axis) {
  Value *parameter = optional_input(call, slot);
  if (!parameter || rank_of(parameter) <= 1) return parameter_along(call, name, parameter, x, axis);
  require_rank(call->cx, name, parameter, 0, rank_of(x));
  return conform_broadcast(call, name, parameter, shape_with(x->shape, rank_of(x) - 3 - axis, 1));
}

// Checks what has been read from those slots, and makes the scale float32.
static Quantity settled(Call *call, const char *name, Quantity quantity, Slots at) {
  require_type(call->cx, name, quantity.codes, TYPES_BYTE);
  if (at.scale < 0) return quantity;
  require_type(call->cx, "a scale", input(call, at.scale), TYPES_FLOAT);
  quantity.scale = build_cast(call->b, quantity.scale, TYPE_F32);
  return quantity;
}

Quantity left_factor(Call *call, Value *codes, Slots at) {
  const Quantity x = {codes, matrix_parameter(call, at.scale, "a_scale", codes, -2),
                      matrix_parameter(call, at.zero, "a_zero_point", codes, -2)};
  return settled(call, "A", x, at);
}

Quantity right_factor(Call *call, Value *codes, Slots at) {
  const Quantity w = {codes, matrix_parameter(call, at.scale, "b_scale", codes, -1),
                      matrix_parameter(call, at.zero, "b_zero_point", codes, -1)};
  return settled(call, "B", w, at);
}

static Quantity left_matrix(Call *call, Slots at) {
  return left_factor(call, input(call, at.codes), at);
}

static Quantity right_matrix(Call *call, Slots at) {
  return right_factor(call, input(call, at.codes), at);
}

static Quantity image(Call *call, Slots at) {
  const Quantity x = {image_input(call, at.codes, "x"), scalar_input(call, at.scale, "x_scale"),
                      scalar_input(call, at.zero, "x_zero_point")};
  return settled(call, "x", x, at);
}

static Quantity filters(Call *call, Slots at) {
  Value *codes = input(call, at.codes);
  const Quantity w = {
      codes, parameter_along(call, "w_scale", optional_input(call, at.scale), codes, 0),
      parameter_along(call, "w_zero_point", optional_input(call, at.zero), codes, 0)};
  return settled(call, "w", w, at);
}

Requantization read_requantization(Call *call, Quantity x, Quantity w, Slots y) {
  Builder *b = call->b;
  Value *scale = build_cast(b, required_scalar(call, y.scale, "y_scale"), TYPE_F32);
  Value *zero = required_scalar(call, y.zero, "y_zero_point");
  return (Requantization){divide(b, mul(b, x.scale, w.scale), scale),
                          require_type(call->cx, "y_zero_point", zero, TYPES_BYTE)};
}

static const Slots INTEGER_X = {0, -1, 2}, INTEGER_W = {1, -1, 3};
static const Slots QLINEAR_X = {0, 1, 2}, QLINEAR_W = {3, 4, 5}, QLINEAR_Y = {-1, 6, 7};
enum { QLINEAR_BIAS = 8 };

static void import_matmul_integer(Call *call) {
  const Quantity x = left_matrix(call, INTEGER_X), w = right_matrix(call, INTEGER_W);
  set_output(call, 0, integer_product(call, x, w, NULL, (Requantization){0}));
}

static void import_conv_integer(Call *call) {
  const Quantity x = image(call, INTEGER_X), w = filters(call, INTEGER_W);
  set_output(call, 0, integer_conv(call, x, w, NULL, (Requantization){0}));
}

static void import_qlinear_matmul(Call *call) {
  const Quantity x = left_matrix(call, QLINEAR_X), w = right_matrix(call, QLINEAR_W);
  set_output(call, 0,
             integer_product(call, x, w, NULL, read_requantization(call, x, w, QLINEAR_Y)));
}

static void import_qlinear_conv(Call *call) {
  const Quantity x = image(call, QLINEAR_X), w = filters(call, QLINEAR_W);
  const Requantization result = read_requantization(call, x, w, QLINEAR_Y);
  set_output(call, 0, integer_conv(call, x, w, optional_input(call, QLINEAR_BIAS), result));
}

const Operator integer_product_operators[] = {
    {"ConvInteger", 10, 2, 4, TYPES_BYTE, import_conv_integer},
    {"MatMulInteger", 10, 2, 4, TYPES_BYTE, import_matmul_integer},
    {"QLinearConv", 10, 8, 9, TYPES_BYTE, import_qlinear_conv},
    {"QLinearMatMul", 10, 8, 8, TYPES_BYTE, import_qlinear_matmul},
    {0},
};
