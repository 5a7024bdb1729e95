// Quantisation: the conversions, and the products on integers, which are exact in int32.
#include "frontend/ops/onnx/window.h"
#include "ir/narrow.h"

enum { TYPES_BYTE = 1 << TYPE_I8 | 1 << TYPE_U8, TYPES_SHORT = 1 << TYPE_I16 | 1 << TYPE_U16 };

// A parameter for the whole of `x`, or for each position along one axis.
static Value *along_axis(Call *call, const char *name, Value *parameter, const Value *x,
                         int64_t axis) {
  if (!parameter) return NULL;
  if (shape_count(parameter->shape) == 1) return build_reshape(call->b, parameter, SCALAR_SHAPE);
  int at = resolve_axis(call->cx, axis, rank_of(x));
  parameter = conform_shape(call, name, parameter, SHAPE(extent_of(x, at)));
  return placed_at(call->b, parameter, at, rank_of(x));
}

// Conversions

// The scale and the zero point of QuantizeLinear and DequantizeLinear, shaped for the primitives.
static Conversion read_parameters(Call *call, Value **out_scale, Value **out_zero) {
  Value *x = input(call, 0), *scale = input(call, 1), *zero = optional_input(call, 2);
  const int64_t block = attribute_within(call, "block_size", 0, 0, MAX_PARAMETER);
  if (block == 0 || shape_count(scale->shape) == 1) {
    const int64_t axis = attribute_int(call, "axis", 1);
    *out_scale = along_axis(call, "the scale", scale, x, axis);
    *out_zero = along_axis(call, "the zero point", zero, x, axis);
    return (Conversion){0};
  }
  const int axis = attribute_axis(call, 1, rank_of(x));
  const Shape blocks = shape_with(x->shape, axis, extent_ceil_div(extent_of(x, axis), block));
  *out_scale = conform_shape(call, "the scale", scale, blocks);
  *out_zero = zero ? conform_shape(call, "the zero point", zero, blocks) : NULL;
  return (Conversion){.axis = axis, .block = block};
}

static void import_quantize(Call *call) {
  Builder *b = call->b;
  Value *scale, *zero;
  Conversion how = read_parameters(call, &scale, &zero);
  how.type = attribute_dtype(call, "output_dtype", zero ? zero->type : TYPE_U8);
  if (!((TYPES_BYTE | TYPES_SHORT) >> how.type & 1))
    fail(call->cx, "cannot quantise to %s", dtype_name(how.type));
  DType precision = attribute_dtype(call, "precision", scale->type);
  if (!dtype_is_float(precision)) precision = TYPE_F64;
  set_output(call, 0,
             build_quantize(b, how, build_cast(b, input(call, 0), precision),
                            build_cast(b, scale, precision),
                            zero ? build_cast(b, zero, how.type) : NULL));
}

static void import_dequantize(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *scale, *zero;
  const Conversion how = read_parameters(call, &scale, &zero);
  require_type(call->cx, "x_scale", scale, TYPES_FLOAT);
  const DType type = attribute_dtype(call, "output_dtype", scale->type);
  if (type != scale->type) scale = widened(b, scale);
  Value *y = build_dequantize(b, how, x, scale, zero ? build_cast(b, zero, x->type) : NULL);
  set_output(call, 0, build_cast(b, y, type));
}

static void import_dynamic_quantize(Call *call) {
  Builder *b = call->b;
  const Conversion how = {TYPE_U8};
  Value *x = input(call, 0), *ends[2];
  for (int high = 0; high < 2; high++) { // the range always includes zero
    ScalarOp extreme = high ? OP_MAX : OP_MIN;
    Value *end = build_reduce(b, extreme, x, axes_between(0, rank_of(x)));
    ends[high] = build_with_number(b, extreme, build_reshape(b, end, SCALAR_SHAPE), 0);
  }
  Value *scale = build_with_number(b, OP_DIV, sub(b, ends[1], ends[0]), UINT8_MAX);
  scale = choose(b, build_cast(b, scale, TYPE_BOOL), scale, like(b, scale, 1));
  Value *zero = build_quantize(b, how, build_unary(b, OP_NEG, ends[0]), scale, NULL);
  set_output(call, 0, build_quantize(b, how, x, scale, zero));
  set_output(call, 1, scale);
  set_output(call, 2, zero);
}

// Products

// Codes and their parameters, either of which may be NULL.
typedef struct {
  Value *codes, *scale, *zero;
} Quantity;

// What becomes of a product's sums. Without a factor they stay as they are.
typedef struct {
  Value *factor, *zero;
} Requantization;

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

static Value *integer_product(Call *call, Quantity x, Quantity w, Requantization result) {
  Builder *b = call->b;
  require_type(call->cx, "B", w.codes, TYPES_BYTE);
  if (rank_of(x.codes) < 2 || rank_of(w.codes) < 2 || (x.zero && rank_of(x.zero) > 0) ||
      !is_one_or_each_column(w.zero, -1))
    return requantized(call, matrix_product(b, centered(b, x), centered(b, w)), result);
  Value *in[NARROW_INPUTS] = {
      x.codes, w.codes, [NARROW_ZERO] = zero_of(b, w), [NARROW_X_ZERO] = zero_of(b, x)};
  MatmulAttributes how = {0};
  const bool is_done = absorb_requantization(result, -1, &how.quantization, in);
  Value *y = build_narrow_matmul(b, how, in);
  return is_done ? y : requantized(call, y, result);
}

static Value *integer_conv(Call *call, Quantity x, Quantity w, Value *bias, Requantization result) {
  Builder *b = call->b;
  require_type(call->cx, "w", w.codes, TYPES_BYTE);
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
  if (!parameter || rank_of(parameter) <= 1) return along_axis(call, name, parameter, x, axis);
  require_rank(call->cx, name, parameter, 0, rank_of(x));
  return conform_broadcast(call, name, parameter, shape_with(x->shape, rank_of(x) - 3 - axis, 1));
}

// Where the slots of a factor's codes, scale and zero point are. An absent one is negative.
typedef struct {
  int codes, scale, zero;
} Slots;

static Quantity left_matrix(Call *call, Slots at) {
  Value *x = input(call, at.codes);
  return (Quantity){x, matrix_parameter(call, at.scale, "a_scale", x, -2),
                    matrix_parameter(call, at.zero, "a_zero_point", x, -2)};
}

static Quantity right_matrix(Call *call, Slots at) {
  Value *w = input(call, at.codes);
  return (Quantity){w, matrix_parameter(call, at.scale, "b_scale", w, -1),
                    matrix_parameter(call, at.zero, "b_zero_point", w, -1)};
}

static Quantity image(Call *call, Slots at) {
  return (Quantity){image_input(call, at.codes, "x"), scalar_input(call, at.scale, "x_scale"),
                    scalar_input(call, at.zero, "x_zero_point")};
}

static Quantity filters(Call *call, Slots at) {
  Value *w = input(call, at.codes);
  return (Quantity){w, along_axis(call, "w_scale", optional_input(call, at.scale), w, 0),
                    along_axis(call, "w_zero_point", optional_input(call, at.zero), w, 0)};
}

static const Slots INTEGER_X = {0, -1, 2}, INTEGER_W = {1, -1, 3};
static const Slots QLINEAR_X = {0, 1, 2}, QLINEAR_W = {3, 4, 5};
enum { Y_SCALE = 6, Y_ZERO, BIAS };

static void import_matmul_integer(Call *call) {
  const Quantity x = left_matrix(call, INTEGER_X), w = right_matrix(call, INTEGER_W);
  set_output(call, 0, integer_product(call, x, w, (Requantization){0}));
}

static void import_conv_integer(Call *call) {
  const Quantity x = image(call, INTEGER_X), w = filters(call, INTEGER_W);
  set_output(call, 0, integer_conv(call, x, w, NULL, (Requantization){0}));
}

static Value *required(Call *call, int slot, Value *parameter) {
  return parameter ? parameter : input(call, slot);
}

static Requantization read_requantization(Call *call, Quantity x, Quantity w) {
  Builder *b = call->b;
  Value *y_scale = required(call, Y_SCALE, scalar_input(call, Y_SCALE, "y_scale"));
  Value *zero = required(call, Y_ZERO, scalar_input(call, Y_ZERO, "y_zero_point"));
  Value *x_scale = build_cast(b, required(call, QLINEAR_X.scale, x.scale), TYPE_F32);
  Value *w_scale = build_cast(b, required(call, QLINEAR_W.scale, w.scale), TYPE_F32);
  return (Requantization){divide(b, mul(b, x_scale, w_scale), build_cast(b, y_scale, TYPE_F32)),
                          require_type(call->cx, "y_zero_point", zero, TYPES_BYTE)};
}

static void import_qlinear_matmul(Call *call) {
  const Quantity x = left_matrix(call, QLINEAR_X), w = right_matrix(call, QLINEAR_W);
  set_output(call, 0, integer_product(call, x, w, read_requantization(call, x, w)));
}

static void import_qlinear_conv(Call *call) {
  const Quantity x = image(call, QLINEAR_X), w = filters(call, QLINEAR_W);
  Value *bias = optional_input(call, BIAS);
  set_output(call, 0, integer_conv(call, x, w, bias, read_requantization(call, x, w)));
}

const Operator quantize_operators[] = {
    {"ConvInteger", 10, 2, 4, TYPES_BYTE, import_conv_integer},
    {"DequantizeLinear", 10, 2, 3, TYPES_BYTE | TYPES_SHORT | 1 << TYPE_I32, import_dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, 1 << TYPE_F32, import_dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, TYPES_BYTE, import_matmul_integer},
    {"QLinearConv", 10, 8, 9, TYPES_BYTE, import_qlinear_conv},
    {"QLinearMatMul", 10, 8, 8, TYPES_BYTE, import_qlinear_matmul},
    {"QuantizeLinear", 10, 2, 3, TYPES_FLOAT | 1 << TYPE_I32, import_quantize},
    {0},
};
