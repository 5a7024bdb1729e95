// The functions that either target's kernels apply to a product's result.
#ifndef ARENAC_RUNTIME_ABI_ACTIVATION_H
#define ARENAC_RUNTIME_ABI_ACTIVATION_H

// As in ir/scalar_ops.def, with alpha and beta as the second and third operands.
typedef enum {
  AC_IDENTITY,
  AC_RELU,
  AC_CLAMP,
  AC_LEAKY_RELU,
  AC_SIGMOID,
  AC_TANH,
  AC_SILU,
  AC_GELU,
  AC_GELU_TANH,
  AC_HARD_SIGMOID,
  AC_HARD_SWISH,
} AcFunction;

typedef struct {
  AcFunction function;
  float alpha, beta;
} AcActivation;

#endif
