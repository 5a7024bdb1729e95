#include "ir/dtype.h"

#include "runtime/abi/scalar.h"
#include "runtime/formats/element.h"

bool dtype_exists(int64_t number) { return ac_type_info(number); }
const char *dtype_name(DType type) { return ac_type_name(type); }
int dtype_size(DType type) { return ac_type_size(type); }

TypeClass dtype_class(DType type) {
  const char kind = ac_types[type].kind;
  return kind == 'f' ? CLASS_FLOAT : kind == 'i' ? CLASS_SIGNED : CLASS_UNSIGNED;
}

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

static Scalar from_bits(DType type, uint64_t bits) {
  if (dtype_is_float(type)) return (Scalar){.f = ac_bits_to_number(type, bits)};
  return (Scalar){.u = ac_bits_extend(type, bits)};
}

static uint64_t to_bits(DType type, Scalar value) {
  if (dtype_is_float(type)) return ac_bits_from_number(type, value.f);
  return type == TYPE_BOOL ? value.u != 0 : value.u;
}

// Folding and packing pass every weight through these three, so float32 takes a short cut.

Scalar scalar_narrow(DType type, Scalar value) {
  if (type == TYPE_F32) return (Scalar){.f = (float)value.f};
  return from_bits(type, to_bits(type, value));
}

Scalar scalar_load(DType type, const void *address) {
  if (type != TYPE_F32) return from_bits(type, ac_bits_load(type, address, 0));
  float number;
  memcpy(&number, address, sizeof number);
  return (Scalar){.f = number};
}

void scalar_store(DType type, void *address, Scalar value) {
  if (type == TYPE_F32)
    memcpy(address, &(float){(float)value.f}, sizeof(float));
  else
    ac_bits_store(type, address, 0, to_bits(type, value));
}

Scalar scalar_cast(DType from, DType to, Scalar value) {
  Scalar result = value;
  if (dtype_is_float(to) && !dtype_is_float(from))
    result.f = dtype_class(from) == CLASS_SIGNED ? (double)value.i : (double)value.u;
  else if (dtype_is_float(from) && to == TYPE_BOOL)
    result.u = value.f != 0;
  else if (dtype_is_float(from) && to == TYPE_U64)
    result.u = ac_to_u64(value.f);
  else if (dtype_is_float(from) && !dtype_is_float(to))
    result.i = ac_to_i64(value.f);
  return scalar_narrow(to, result);
}
