#include "ir/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
  const char *name;
  int size;
  TypeClass class;
} types[TYPE_LIMIT] = {
    [TYPE_F32] = {"float32", 4, CLASS_FLOAT},  [TYPE_F64] = {"float64", 8, CLASS_FLOAT},
    [TYPE_F16] = {"float16", 2, CLASS_FLOAT},  [TYPE_BF16] = {"bfloat16", 2, CLASS_FLOAT},
    [TYPE_I8] = {"int8", 1, CLASS_SIGNED},     [TYPE_U8] = {"uint8", 1, CLASS_UNSIGNED},
    [TYPE_I16] = {"int16", 2, CLASS_SIGNED},   [TYPE_U16] = {"uint16", 2, CLASS_UNSIGNED},
    [TYPE_I32] = {"int32", 4, CLASS_SIGNED},   [TYPE_U32] = {"uint32", 4, CLASS_UNSIGNED},
    [TYPE_I64] = {"int64", 8, CLASS_SIGNED},   [TYPE_U64] = {"uint64", 8, CLASS_UNSIGNED},
    [TYPE_BOOL] = {"bool", 1, CLASS_UNSIGNED},
};

bool dtype_exists(int64_t number) {
  return number > 0 && number < TYPE_LIMIT && types[number].name;
}
const char *dtype_name(DType type) { return types[type].name; }
int dtype_size(DType type) { return types[type].size; }
TypeClass dtype_class(DType type) { return types[type].class; }

Scalar dtype_highest(DType type) {
  if (dtype_is_float(type)) return (Scalar){.f = INFINITY};
  const int bits =
      type == TYPE_BOOL ? 1 : 8 * dtype_size(type) - (dtype_class(type) == CLASS_SIGNED);
  return (Scalar){.u = UINT64_MAX >> (64 - bits)};
}

Scalar dtype_lowest(DType type) {
  if (dtype_is_float(type)) return (Scalar){.f = -INFINITY};
  return (Scalar){.u = dtype_class(type) == CLASS_SIGNED ? ~dtype_highest(type).u : 0};
}

// float16 and bfloat16 are one format, with the 15 bits after the sign split differently.
static int fraction_bits(DType type) { return type == TYPE_F16 ? 10 : 7; }

static double half_decode(DType type, uint16_t bits) {
  const int fraction_width = fraction_bits(type), top = 0x7fff >> fraction_width, bias = top / 2;
  const int exponent = bits >> fraction_width & top, fraction = bits & ((1 << fraction_width) - 1);
  double magnitude = fraction ? NAN : INFINITY;
  if (exponent == 0)
    magnitude = ldexp(fraction, 1 - bias - fraction_width);
  else if (exponent < top)
    magnitude = ldexp(fraction + (1 << fraction_width), exponent - bias - fraction_width);
  return bits >> 15 ? -magnitude : magnitude;
}

static uint16_t half_encode(DType type, double number) {
  const int fraction_width = fraction_bits(type), top = 0x7fff >> fraction_width, bias = top / 2;
  const int sign = signbit(number) ? 0x8000 : 0, infinity = top << fraction_width;
  if (isnan(number)) return (uint16_t)(sign | infinity | 1 << (fraction_width - 1));
  const double magnitude = fabs(number);
  if (magnitude >= ldexp(1, bias + 1)) return (uint16_t)(sign | infinity);
  const int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
  // The leading one lands in the exponent's field, as does a carry out of the rounding.
  const int significand = (int)rint(ldexp(magnitude, fraction_width - exponent));
  return (uint16_t)(sign | (((exponent + bias - 1) << fraction_width) + significand));
}

Scalar scalar_narrow(DType type, Scalar value) {
  switch (type) {
  case TYPE_F32: return (Scalar){.f = (float)value.f};
  case TYPE_F16:
  case TYPE_BF16: return (Scalar){.f = half_decode(type, half_encode(type, value.f))};
  case TYPE_I8: return (Scalar){.i = (int64_t)((value.u & 0xff) ^ 0x80) - 0x80};
  case TYPE_I16: return (Scalar){.i = (int16_t)value.i};
  case TYPE_I32: return (Scalar){.i = (int32_t)value.i};
  case TYPE_U8: return (Scalar){.u = (uint8_t)value.u};
  case TYPE_U16: return (Scalar){.u = (uint16_t)value.u};
  case TYPE_U32: return (Scalar){.u = (uint32_t)value.u};
  case TYPE_BOOL: return (Scalar){.u = value.u != 0};
  default: return value;
  }
}

// Elements are little-endian, as in ONNX's files, and so must the host be.
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "arenac needs a little-endian host");

Scalar scalar_load(DType type, const void *address) {
  if (type == TYPE_F32) {
    float number;
    memcpy(&number, address, sizeof number);
    return (Scalar){.f = number};
  }
  Scalar bits = {.u = 0};
  memcpy(&bits, address, (size_t)dtype_size(type));
  if (dtype_is_half(type)) return (Scalar){.f = half_decode(type, (uint16_t)bits.u)};
  return scalar_narrow(type, bits);
}

void scalar_store(DType type, void *address, Scalar value) {
  if (type == TYPE_F32) {
    const float number = (float)value.f;
    memcpy(address, &number, sizeof number);
    return;
  }
  const Scalar bits =
      dtype_is_half(type) ? (Scalar){.u = half_encode(type, value.f)} : scalar_narrow(type, value);
  memcpy(address, &bits, (size_t)dtype_size(type));
}

static int64_t truncate_to_i64(double number) {
  if (isnan(number)) return 0;
  return number >= 0x1p63 ? INT64_MAX : number <= -0x1p63 ? INT64_MIN : (int64_t)number;
}

Scalar scalar_cast(DType from, DType to, Scalar value) {
  Scalar result = value;
  if (dtype_is_float(to) && !dtype_is_float(from))
    result.f = dtype_class(from) == CLASS_SIGNED ? (double)value.i : (double)value.u;
  else if (dtype_is_float(from) && to == TYPE_BOOL)
    result.u = value.f != 0;
  else if (dtype_is_float(from) && to == TYPE_U64 && value.f > 0)
    result.u = value.f >= 0x1p64 ? UINT64_MAX : (uint64_t)value.f;
  else if (dtype_is_float(from) && !dtype_is_float(to))
    result.i = truncate_to_i64(value.f);
  return scalar_narrow(to, result);
}
