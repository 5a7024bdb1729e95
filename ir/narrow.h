// Narrow types: tensors of 8- and 4-bit codes, and products whose weights are codes or halves.
// docs/quantization.md tells how a model's many ways to spell them come to these few forms.
#pragma once

#include "ir/build.h"

static inline bool dtype_is_byte(DType type) { return type == TYPE_I8 || type == TYPE_U8; }

// The codes that so many bits of an integer type hold, where 0 bits means all of them.
AcCodes codes_of_type(DType type, int bits, int32_t zero);

// Conversions. The zero point may be NULL, and has the codes' type.
Value *build_quantize(Builder *b, Conversion how, Value *x, Value *scale, Value *zero);
Value *build_dequantize(Builder *b, Conversion how, Value *codes, Value *scale, Value *zero);
// [..., n] bytes as [..., 2 * n] codes of `type`, the low half of each byte first. A large constant
// is not folded, so that it stays packed in the weights file.
Value *build_unpacked_nibbles(Builder *b, Value *bytes, DType type);
// [..., 2 * n] codes as [..., n] bytes of uint8, from their low four bits.
Value *build_packed_nibbles(Builder *b, Value *codes);

// Arithmetic on codes, in int32.
Value *build_centered(Builder *b, Value *codes, int32_t zero);
// The sums times a float32 factor that broadcasts to them, as codes of `type`.
Value *build_requantized(Builder *b, Value *sums, Value *factor, AcCodes codes, DType type);
Value *build_code_sum(Builder *b, Value *x, Value *y, const AcCodeSum *sum,
                      DType type); // y may be NULL
void codes_print(const char *role, AcCodes codes, Text *out);
void code_sum_print(const AcCodeSum *sum, Text *out);

// Products

// Each takes the NARROW_INPUTS slots. A scale or zero point may be one number, or one for each
// column. A zero point that is one known number moves into the attributes.
Value *build_narrow_matmul(Builder *b, MatmulAttributes how, Value *const *inputs);
Value *build_narrow_conv(Builder *b, ConvAttributes how, Value *const *inputs);

static inline bool node_is_narrow_product(const Node *node) {
  return node->primitive == PRIM_NARROW_MATMUL || node->primitive == PRIM_NARROW_CONV;
}

static inline const Quantization *node_quantization(const Node *product) {
  return product->primitive == PRIM_NARROW_CONV ? &product->as.conv.quantization
                                                : &product->as.matmul.quantization;
}

static inline Activation narrow_activation(const Node *product) {
  return product->primitive == PRIM_NARROW_CONV ? product->as.conv.activation
                                                : product->as.matmul.activation;
}

// Whether it multiplies codes by codes.
static inline bool narrow_is_integer(const Node *product) {
  return dtype_is_byte(node_input(product, NARROW_X)->type) ||
         node_quantization(product)->quantizes_input;
}

bool recurrent_is_narrow(const Node *layer); // whether its W and R are

// The value as a constant, if it follows from constants alone by views, maps and conversions,
// which the builder leaves unfolded for large weights. Otherwise NULL.
bool value_is_foldable(const Value *value);
Value *build_folded(Builder *b, Value *value);
