#include "ir/primitives/products.h"

void sums_accumulate(bool floats, Scalar *restrict sums, int64_t sum_stride, Scalar factor,
                     const Scalar *restrict terms, int64_t term_stride, int64_t count) {
  if (floats)
    for (int64_t i = 0; i < count; i++)
      sums[i * sum_stride].f += factor.f * terms[i * term_stride].f;
  else
    for (int64_t i = 0; i < count; i++)
      sums[i * sum_stride].u += factor.u * terms[i * term_stride].u;
}

Scalar *sums_from_bias(Context *cx, const Tensor *result, const Tensor *bias, int axis) {
  if (!bias) return NEW_ARRAY(cx, Scalar, tensor_count(result));
  Layout spread = {result->layout.shape, .offset = bias->layout.offset};
  spread.strides[axis] = bias->layout.strides[0];
  return tensor_to_scalars(cx, tensor_view(cx, bias, spread));
}

Value *build_prologue(Builder *b, Value *x, Value *scale, Value *shift, Activation activation) {
  if (scale) {
    Value *scaled = build_binary(b, OP_MUL, x, build_per_channel(b, scale, x));
    x = build_binary(b, OP_ADD, scaled, build_per_channel(b, shift, x));
  }
  return build_activation(b, activation, x);
}

Value *build_epilogue(Builder *b, Value *product, Value *residual, Activation activation) {
  return build_activation(b, activation,
                          residual ? build_binary(b, OP_ADD, product, residual) : product);
}

void activation_print(const char *role, Activation activation, Text *out) {
  if (!activation.op) return;
  const ScalarOpInfo *info = scalar_op_info(activation.op);
  text_print(out, " %s=%s", role, info->name);
  if (info->arity > 1) text_print(out, "(%.17g,%.17g)", activation.alpha, activation.beta);
}
