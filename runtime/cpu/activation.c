// One vector loop for each activation.
#include "runtime/cpu/interleave.h"

#include "runtime/cpu/activation.h"

#include "runtime/cpu/vector.h"

INLINE Vec activated(AcFunction function, Vec x, float alpha, float beta) {
  switch (function) {
  case AC_LEAKY_RELU: return vec_select(x < 0, x * alpha, x);
  case AC_SIGMOID: return vec_sigmoid(x);
  case AC_TANH: return vec_tanh(x);
  case AC_SILU: return x / vec_one_plus_exp2(x * -VEC_LOG2_E);
  case AC_GELU: return vec_gelu(x);
  case AC_GELU_TANH:
    return x / vec_one_plus_exp2(x * vec_fma(x * x, vec_splat(-0.0713548163f * VEC_LOG2_E),
                                             vec_splat(-1.59576912f * VEC_LOG2_E)));
  case AC_HARD_SIGMOID: return vec_clamp(x * alpha + beta, vec_splat(0), vec_splat(1));
  case AC_HARD_SWISH: return x * vec_clamp(x + 3, vec_splat(0), vec_splat(6)) / 6;
  default: return x;
  }
}

INLINE void activate_rows(AcFunction function, AcActivation f, float *x, int64_t stride,
                          int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; row++) {
    float *at = x + row * stride;
    int64_t i = 0;
    for (; i + CHAINS * AC_LANES <= columns; i += CHAINS * AC_LANES) {
      Vec v[CHAINS];
      EACH_CHAIN(j) v[j] = activated(function, vec_load(at + i + j * AC_LANES), f.alpha, f.beta);
      EACH_CHAIN(j) vec_store(at + i + j * AC_LANES, v[j]);
    }
    for (; i < columns; i += AC_LANES) {
      Vec v = vec_load_part(at + i, columns - i);
      vec_store_part(at + i, activated(function, v, f.alpha, f.beta), columns - i);
    }
  }
}

void ac_activate(AcActivation f, float *x, int64_t stride, int64_t rows, int64_t columns) {
  if (stride == columns) columns *= rows, rows = 1;
#define CASE(function)                                                                             \
  case function: activate_rows(function, f, x, stride, rows, columns); break
  switch (f.function) {
    CASE(AC_LEAKY_RELU);
    CASE(AC_SIGMOID);
    CASE(AC_TANH);
    CASE(AC_SILU);
    CASE(AC_GELU);
    CASE(AC_GELU_TANH);
    CASE(AC_HARD_SIGMOID);
    CASE(AC_HARD_SWISH);
  case AC_IDENTITY:
  case AC_RELU:
  case AC_CLAMP: break;
  }
}
