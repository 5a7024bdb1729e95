// Element types, and single elements of any of them.
#pragma once

#include "runtime/abi/element_type.h"

#include <stdbool.h>
#include <stdint.h>

// The runtime's types, under names that suit the compiler's dense tables.
typedef arenac_element_type DType;
#define TYPE_F16 ARENAC_FLOAT16
#define TYPE_BF16 ARENAC_BFLOAT16
#define TYPE_F32 ARENAC_FLOAT32
#define TYPE_F64 ARENAC_FLOAT64
#define TYPE_I8 ARENAC_INT8
#define TYPE_I16 ARENAC_INT16
#define TYPE_I32 ARENAC_INT32
#define TYPE_I64 ARENAC_INT64
#define TYPE_U8 ARENAC_UINT8
#define TYPE_U16 ARENAC_UINT16
#define TYPE_U32 ARENAC_UINT32
#define TYPE_U64 ARENAC_UINT64
#define TYPE_BOOL ARENAC_BOOL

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
