// What matmul and convolution share. The evaluator takes the product and its bias, and leaves
// whatever else has been fused into them to the decomposition.
#pragma once

#include "ir/descriptor.h"

// sums[i * sum_stride] += factor * terms[i * term_stride]. Integers wrap.
void sums_accumulate(bool floats, Scalar *restrict sums, int64_t sum_stride, Scalar factor,
                     const Scalar *restrict terms, int64_t term_stride, int64_t count);
// Sums for all of `result`, each starting from the bias of its place along `axis`.
Scalar *sums_from_bias(Context *cx, const Tensor *result, const Tensor *bias, int axis);
// activation(x * scale + shift), with vectors along axis 1 that may both be NULL.
Value *build_prologue(Builder *b, Value *x, Value *scale, Value *shift, Activation activation);
// The terms where that prologue clips nothing, and zero elsewhere.
Value *build_unclipped(Builder *b, Value *terms, Value *x, Value *scale, Value *shift,
                       Activation bounds);
Value *build_epilogue(Builder *b, Value *product, Value *residual, Activation activation);
void activation_print(const char *role, Activation activation, Text *out);
