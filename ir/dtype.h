// Element types, and single elements of any of them.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// Numbered as ONNX numbers them.
typedef enum {
  TYPE_F32 = 1,
  TYPE_U8 = 2,
  TYPE_I8 = 3,
  TYPE_U16 = 4,
  TYPE_I16 = 5,
  TYPE_I32 = 6,
  TYPE_I64 = 7,
  TYPE_BOOL = 9,
  TYPE_F16 = 10,
  TYPE_F64 = 11,
  TYPE_U32 = 12,
  TYPE_U64 = 13,
  TYPE_BF16 = 16,
  TYPE_LIMIT
} DType;

// Which member of a Scalar holds an element. A bool is an unsigned 0 or 1.
typedef enum { CLASS_FLOAT, CLASS_SIGNED, CLASS_UNSIGNED } TypeClass;

typedef union {
  double f;
  int64_t i;
  uint64_t u;
} Scalar;

bool dtype_exists(int64_t number);
const char *dtype_name(DType type); // "float32"
int dtype_size(DType type);
TypeClass dtype_class(DType type);
static inline bool dtype_is_float(DType type) { return dtype_class(type) == CLASS_FLOAT; }
static inline bool dtype_is_half(DType type) { return type == TYPE_F16 || type == TYPE_BF16; }
Scalar dtype_lowest(DType type); // minus infinity for the floats
Scalar dtype_highest(DType type);

// `address` need not be aligned.
Scalar scalar_load(DType type, const void *address);
void scalar_store(DType type, void *address, Scalar value);
// Rounds or wraps `value` to what `type` can hold.
Scalar scalar_narrow(DType type, Scalar value);
// ONNX's Cast. A float goes toward zero, saturating at 64 bits; NaN becomes 0.
Scalar scalar_cast(DType from, DType to, Scalar value);
static inline Scalar scalar_of(DType type, double number) {
  return scalar_cast(TYPE_F64, type, (Scalar){.f = number});
}
