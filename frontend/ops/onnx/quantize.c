// The conversions between numbers and codes.
#include "frontend/ops/onnx/quantize.h"

Value *parameter_along(Call *call, const char *name, Value *parameter, const Value *x,
                       int64_t axis) {
  if (!parameter) return NULL;
  if (shape_count(parameter->shape) == 1) return build_reshape(call->b, parameter, SCALAR_SHAPE);
  int at = resolve_axis(call->cx, axis, rank_of(x));
  parameter = conform_shape(call, name, parameter, SHAPE(extent_of(x, at)));
  return placed_at(call->b, parameter, at, rank_of(x));
}

// The scale and the zero point of QuantizeLinear and DequantizeLinear, shaped for the primitives.
static Conversion read_parameters(Call *call, const Value *x, Value **out_scale, Value **out_zero) {
  Value *scale = input(call, 1), *zero = optional_codes(call, 2).codes;
  if (zero && value_is_foldable(zero)) zero = build_folded(call->b, zero);
  const int64_t block = attribute_within(call, "block_size", 0, 0, MAX_PARAMETER);
  if (block == 0 || shape_count(scale->shape) == 1) {
    const int64_t axis = attribute_int(call, "axis", 1);
    *out_scale = parameter_along(call, "the scale", scale, x, axis);
    *out_zero = parameter_along(call, "the zero point", zero, x, axis);
    return (Conversion){0};
  }
  const int axis = attribute_axis(call, 1, rank_of(x));
  const Shape blocks = shape_with(x->shape, axis, extent_ceil_div(extent_of(x, axis), block));
  *out_scale = conform_shape(call, "the scale", scale, blocks);
  *out_zero = zero ? conform_shape(call, "the zero point", zero, blocks) : NULL;
  return (Conversion){.axis = axis, .block = block};
}

// output_dtype decides, and otherwise the zero point does.
static void read_codes_type(Call *call, Conversion *how) {
  const Codes zero = optional_codes(call, 2);
  const int64_t stated = attribute_int(call, "output_dtype", 0);
  if (onnx_type_is_nibble(stated, &how->type)) {
    how->bits = NIBBLE_BITS;
    return;
  }
  how->type = attribute_dtype(call, "output_dtype", zero.codes ? zero.codes->type : TYPE_U8);
  how->bits = stated ? 0 : zero.bits;
  if (!(TYPES_CODE >> how->type & 1))
    fail(call->cx, "cannot quantise to %s", dtype_name(how->type));
}

void import_quantize(Call *call) {
  Builder *b = call->b;
  Value *x = input(call, 0), *scale, *zero;
  Conversion how = read_parameters(call, x, &scale, &zero);
  read_codes_type(call, &how);
  DType precision = attribute_dtype(call, "precision", scale->type);
  if (!dtype_is_float(precision)) precision = TYPE_F64;
  Value *y = build_quantize(b, how, build_cast(b, x, precision), build_cast(b, scale, precision),
                            zero ? build_cast(b, zero, how.type) : NULL);
  set_codes_output(call, 0, y, how.bits);
}

void import_dequantize(Call *call) {
  Builder *b = call->b;
  const Codes given = codes_input(call, 0);
  Value *x = given.codes, *scale, *zero;
  Conversion how = read_parameters(call, x, &scale, &zero);
  how.bits = given.bits;
  require_type(call->cx, "x_scale", scale, TYPES_FLOAT);
  const DType type = attribute_dtype(call, "output_dtype", scale->type);
  if (type != scale->type) scale = widened(b, scale);
  Value *y = build_dequantize(b, how, x, scale, zero ? build_cast(b, zero, x->type) : NULL);
  set_output(call, 0, build_cast(b, y, type));
}

Quantity quantized_to_range(Builder *b, Value *x) {
  const Conversion how = {TYPE_U8};
  Value *ends[2];
  for (int high = 0; high < 2; high++) { // the range always includes zero
    ScalarOp extreme = high ? OP_MAX : OP_MIN;
    Value *end = build_reduce(b, extreme, x, axes_between(0, rank_of(x)));
    ends[high] = build_with_number(b, extreme, build_reshape(b, end, SCALAR_SHAPE), 0);
  }
  Value *scale = build_with_number(b, OP_DIV, sub(b, ends[1], ends[0]), UINT8_MAX);
  scale = choose(b, build_cast(b, scale, TYPE_BOOL), scale, like(b, scale, 1));
  Value *zero = build_quantize(b, how, build_unary(b, OP_NEG, ends[0]), scale, NULL);
  return (Quantity){build_quantize(b, how, x, scale, zero), scale, zero};
}

static void import_dynamic_quantize(Call *call) {
  const Quantity y = quantized_to_range(call->b, input(call, 0));
  set_output(call, 0, y.codes);
  set_output(call, 1, y.scale);
  set_output(call, 2, y.zero);
}

const Operator quantize_operators[] = {
    {"DequantizeLinear", 10, 2, 3, TYPES_CODE | 1 << TYPE_I32, import_dequantize},
    {"DynamicQuantizeLinear", 11, 1, 1, 1 << TYPE_F32, import_dynamic_quantize},
    {"QuantizeLinear", 10, 2, 3, TYPES_FLOAT | 1 << TYPE_I32, import_quantize},
    {0},
};
