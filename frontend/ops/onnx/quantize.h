// Codes with their scales and zero points, the conversions that make them, and their products.
#pragma once

#include "frontend/ops/compose.h"
#include "ir/narrow.h"

enum {
  TYPES_BYTE = 1 << TYPE_I8 | 1 << TYPE_U8,
  TYPES_CODE = TYPES_BYTE | 1 << TYPE_I16 | 1 << TYPE_U16,
};

// Codes and their parameters, either of which may be NULL.
typedef struct {
  Value *codes, *scale, *zero;
} Quantity;

// The slots of those three among a node's inputs. An absent one is negative.
typedef struct {
  int codes, scale, zero;
} Slots;

// quantize.c

void import_quantize(Call *call);
void import_dequantize(Call *call);
// A parameter for the whole of `x`, or for each position along one axis. It may be NULL.
Value *parameter_along(Call *call, const char *name, Value *parameter, const Value *x,
                       int64_t axis);
// float32 as uint8 codes that span its range.
Quantity quantized_to_range(Builder *b, Value *x);

// integer_products.c

// A factor of a matrix product, with parameters for all of it, or else for each row of the left
// one or each column of the right. A scale that has a slot is required.
Quantity left_factor(Call *call, Value *codes, Slots at);
Quantity right_factor(Call *call, Value *codes, Slots at);

// What becomes of a product's sums. Without a factor they stay as they are.
typedef struct {
  Value *factor, *zero;
} Requantization;
Requantization read_requantization(Call *call, Quantity x, Quantity w, Slots y);

// In both, the bias broadcasts to the result or is NULL. It is int32 here, and joins the sums.
Value *integer_product(Call *call, Quantity x, Quantity w, Value *bias, Requantization result);
// The product of the numbers that the codes stand for, plus a float bias, in float32.
Value *dequantized_product(Call *call, Quantity x, Quantity w, Value *bias);
