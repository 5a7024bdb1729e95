// Quantisation. A quantised weight meets only views before the cast that widens it, which is left
// for run time, so it stays narrow in the weights file. Integer products are exact, in int32.
#include "frontend/ops/onnx/window.h"

enum { TYPES_BYTE = 1 << TYPE_I8 | 1 << TYPE_U8, TYPES_SHORT = 1 << TYPE_I16 | 1 << TYPE_U16 };

static bool is_absent_or_zero(const Value *zero_point) {
  double number = 0;
  return !zero_point || (value_is_number(zero_point, &number) && number == 0);
}

static Value *centered(Builder *b, Value *x, Value *zero_point, DType type) {
  x = build_cast(b, x, type);
  return is_absent_or_zero(zero_point) ? x : sub(b, x, build_cast(b, zero_point, type));
}

// Rounds, moves by the zero point and saturates.
static Value *to_integers(Builder *b, Value *x, Value *zero_point, DType type) {
  x = build_unary(b, OP_ROUND, widened(b, x));
  if (!is_absent_or_zero(zero_point)) x = add(b, x, build_cast(b, zero_point, x->type));
  x = clamped(b, x, (double)dtype_lowest(type).i, (double)dtype_highest(type).i);
  return build_cast(b, x, type);
}

// The arguments of a conversion, which broadcast against each other. The zero point may be NULL.
typedef struct {
  Value *x, *scale, *zero_point;
} Quantity;
typedef Value *Conversion(Call *call, Quantity quantity);

static Value *quantize(Call *call, Quantity quantity) {
  Builder *b = call->b;
  Value *zero_point = quantity.zero_point;
  DType type = attribute_dtype(call, "output_dtype", zero_point ? zero_point->type : TYPE_U8);
  if (!((TYPES_BYTE | TYPES_SHORT) >> type & 1))
    fail(call->cx, "cannot quantise to %s", dtype_name(type));
  DType precision = attribute_dtype(call, "precision", quantity.scale->type);
  if (!dtype_is_float(precision)) precision = TYPE_F64;
  Value *x = build_cast(b, quantity.x, precision);
  return to_integers(b, divide(b, x, build_cast(b, quantity.scale, precision)), zero_point, type);
}

static Value *dequantize(Call *call, Quantity quantity) {
  Builder *b = call->b;
  Value *scale = widened(b, require_type(call->cx, "x_scale", quantity.scale, TYPES_FLOAT));
  Value *y = mul(b, centered(b, quantity.x, quantity.zero_point, scale->type), scale);
  return build_cast(b, y, attribute_dtype(call, "output_dtype", quantity.scale->type));
}

// A parameter for the whole of `x`, or for each position along one axis.
static Value *along_axis(Call *call, const char *name, Value *parameter, const Value *x,
                         int64_t axis) {
  if (!parameter) return NULL;
  if (shape_count(parameter->shape) == 1) return build_reshape(call->b, parameter, SCALAR_SHAPE);
  int at = resolve_axis(call->cx, axis, rank_of(x));
  parameter = conform_shape(call, name, parameter, SHAPE(extent_of(x, at)));
  return placed_at(call->b, parameter, at, rank_of(x));
}

// `count` runs of `length` elements from `start` on, as two axes.
static Value *runs(Builder *b, Value *x, int axis, int64_t start, int64_t count, int64_t length) {
  return x ? split_axis(b, build_narrow(b, x, axis, start, count * length), axis, count, length)
           : NULL;
}

// Converts the whole blocks, and then the shorter one that may follow them.
static Value *convert_runs(Call *call, Conversion *convert, Quantity all, int axis, int64_t block) {
  Builder *b = call->b;
  int64_t extent = shape_number(&all.x->shape, axis), whole = extent / block;
  Values parts = {0};
  for (int tail = 0; tail <= (extent % block > 0); tail++) {
    int64_t first = tail ? whole : 0, count = tail ? 1 : whole;
    int64_t length = tail ? extent % block : block;
    Quantity part = {runs(b, all.x, axis, first * block, count, length),
                     runs(b, all.scale, axis, first, count, 1),
                     runs(b, all.zero_point, axis, first, count, 1)};
    Value *y =
        build_reshape(b, convert(call, part), shape_with(all.x->shape, axis, count * length));
    PUSH(call->cx, &parts, y);
  }
  return build_concat(b, parts, axis);
}

static Value *convert_blocks(Call *call, Conversion *convert, Quantity all, int64_t block) {
  Builder *b = call->b;
  int axis = attribute_axis(call, 1, rank_of(all.x));
  Extent extent = extent_of(all.x, axis);
  Shape shape = shape_with(all.x->shape, axis, extent_ceil_div(extent, block));
  all.scale = conform_shape(call, "the scale", all.scale, shape);
  if (all.zero_point) all.zero_point = conform_shape(call, "the zero point", all.zero_point, shape);
  if (!extent_varies(extent)) return convert_runs(call, convert, all, axis, block);
  Value *blocks = divide(b, build_iota(b, 1, 0, extent), integer(b, block));
  all.scale = take(b, all.scale, axis, blocks);
  if (all.zero_point) all.zero_point = take(b, all.zero_point, axis, blocks);
  return convert(call, all);
}

enum { QUANTIZE, DEQUANTIZE };

static void import_linear(Call *call) {
  Conversion *convert = call->op->variant == QUANTIZE ? quantize : dequantize;
  Quantity all = {input(call, 0), input(call, 1), optional_input(call, 2)};
  int64_t block = attribute_within(call, "block_size", 0, 0, MAX_PARAMETER);
  if (block > 0 && shape_count(all.scale->shape) != 1) {
    set_output(call, 0, convert_blocks(call, convert, all, block));
    return;
  }
  int64_t axis = attribute_int(call, "axis", 1);
  all.scale = along_axis(call, "the scale", all.scale, all.x, axis);
  all.zero_point = along_axis(call, "the zero point", all.zero_point, all.x, axis);
  set_output(call, 0, convert(call, all));
}

static void import_dynamic_quantize(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *ends[2];
  for (int high = 0; high < 2; high++) { // the range always includes zero
    ScalarOp extreme = high ? OP_MAX : OP_MIN;
    Value *end = build_reduce(b, extreme, x, axes_between(0, rank_of(x)));
    ends[high] = build_with_number(b, extreme, build_reshape(b, end, SCALAR_SHAPE), 0);
  }
  Value *scale = build_with_number(b, OP_DIV, sub(b, ends[1], ends[0]), UINT8_MAX);
  scale = choose(b, build_cast(b, scale, TYPE_BOOL), scale, like(b, scale, 1));
  Value *zero_point =
      to_integers(b, divide(b, build_unary(b, OP_NEG, ends[0]), scale), NULL, TYPE_U8);
  set_output(call, 0, to_integers(b, divide(b, x, scale), zero_point, TYPE_U8));
  set_output(call, 1, scale);
  set_output(call, 2, zero_point);
}

// A parameter of a matrix: one number, or one for each row (axis -2) or column (axis -1).
static Value *matrix_parameter(Call *call, int slot, const char *name, const Value *x, int axis) {
  Value *parameter = optional_input(call, slot);
  if (!parameter || rank_of(parameter) <= 1) return along_axis(call, name, parameter, x, axis);
  require_rank(call->cx, name, parameter, 0, rank_of(x));
  return conform_broadcast(call, name, parameter, shape_with(x->shape, rank_of(x) - 3 - axis, 1));
}

static Value *integer_product(Call *call, Value *x, int x_zero_slot, Value *y, int y_zero_slot) {
  Builder *b = call->b;
  require_type(call->cx, "B", y, TYPES_BYTE);
  x = centered(b, x, matrix_parameter(call, x_zero_slot, "a_zero_point", x, -2), TYPE_I32);
  y = centered(b, y, matrix_parameter(call, y_zero_slot, "b_zero_point", y, -1), TYPE_I32);
  return matrix_product(b, x, y);
}

static Value *integer_conv(Call *call, Value *x, int x_zero_slot, Value *w, int w_zero_slot,
                           Value *bias) {
  Builder *b = call->b;
  require_type(call->cx, "w", w, TYPES_BYTE);
  Value *w_zero = along_axis(call, "w_zero_point", optional_input(call, w_zero_slot), w, 0);
  x = centered(b, x, scalar_input(call, x_zero_slot, "x_zero_point"), TYPE_I32);
  return convolved(call, x, centered(b, w, w_zero, TYPE_I32), bias);
}

static void import_matmul_integer(Call *call) {
  set_output(call, 0, integer_product(call, input(call, 0), 2, input(call, 1), 3));
}

static void import_conv_integer(Call *call) {
  set_output(call, 0, integer_conv(call, image_input(call, 0, "x"), 2, input(call, 1), 3, NULL));
}

// The inputs of the QLinear operators.
enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static Value *required(Call *call, int slot, Value *parameter) {
  return parameter ? parameter : input(call, slot);
}

static void set_requantized_output(Call *call, Value *sums, Value *x_scale, Value *w_scale) {
  Builder *b = call->b;
  Value *y_scale = required(call, Y_SCALE, scalar_input(call, Y_SCALE, "y_scale"));
  Value *zero_point = required(call, Y_ZERO, scalar_input(call, Y_ZERO, "y_zero_point"));
  require_type(call->cx, "y_zero_point", zero_point, TYPES_BYTE);
  x_scale = build_cast(b, required(call, X_SCALE, x_scale), TYPE_F32);
  w_scale = build_cast(b, required(call, W_SCALE, w_scale), TYPE_F32);
  y_scale = build_cast(b, y_scale, TYPE_F32);
  Value *factor = divide(b, mul(b, x_scale, w_scale), y_scale);
  factor = conform_broadcast(call, "the product of the scales", factor, sums->shape);
  Value *y = mul(b, build_cast(b, sums, TYPE_F32), factor);
  set_output(call, 0, to_integers(b, y, zero_point, zero_point->type));
}

static void import_qlinear_matmul(Call *call) {
  Value *x = input(call, X), *w = input(call, W);
  Value *sums = integer_product(call, x, X_ZERO, w, W_ZERO);
  Value *x_scale = matrix_parameter(call, X_SCALE, "a_scale", x, -2);
  set_requantized_output(call, sums, x_scale, matrix_parameter(call, W_SCALE, "b_scale", w, -1));
}

static void import_qlinear_conv(Call *call) {
  Value *x = image_input(call, X, "x"), *w = input(call, W);
  Value *sums = integer_conv(call, x, X_ZERO, w, W_ZERO, optional_input(call, BIAS));
  Value *w_scale = along_axis(call, "w_scale", input(call, W_SCALE), sums, 1);
  set_requantized_output(call, sums, scalar_input(call, X_SCALE, "x_scale"), w_scale);
}

const Operator quantize_operators[] = {
    {"ConvInteger", 10, 2, 4, TYPES_BYTE, import_conv_integer},
    {"DequantizeLinear", 10, 2, 3, TYPES_BYTE | TYPES_SHORT | 1 << TYPE_I32, import_linear,
     DEQUANTIZE},
    {"DynamicQuantizeLinear", 11, 1, 1, 1 << TYPE_F32, import_dynamic_quantize},
    {"MatMulInteger", 10, 2, 4, TYPES_BYTE, import_matmul_integer},
    {"QLinearConv", 10, 8, 9, TYPES_BYTE, import_qlinear_conv},
    {"QLinearMatMul", 10, 8, 8, TYPES_BYTE, import_qlinear_matmul},
    {"QuantizeLinear", 10, 2, 3, TYPES_FLOAT | 1 << TYPE_I32, import_linear, QUANTIZE},
    {0},
};
