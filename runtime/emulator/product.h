// A matrix product as both of cuBLAS's APIs describe it, in column-major order:
//
//   D = activation(alpha * op(A) * op(B) + beta * C + bias)
#ifndef ARENAC_RUNTIME_EMULATOR_PRODUCT_H
#define ARENAC_RUNTIME_EMULATOR_PRODUCT_H

#include <cublasLt.h>

#include "runtime/emulator/device.h"

enum { AC_EMU_A, AC_EMU_B, AC_EMU_C, AC_EMU_D, AC_EMU_MATRICES };
enum { AC_EMU_WORKSPACE_ALIGNMENT = 256 };

typedef struct {
  cudaDataType type;
  int32_t batch_count;
  int64_t rows, columns, leading, batch_stride;
} AcEmuLayout;

typedef struct {
  cublasComputeType_t compute_type;
  cublasOperation_t a_operation, b_operation;
  cublasLtEpilogue_t epilogue;
  const void *bias;
} AcEmuFormula;

typedef struct {
  AcEmuFormula formula;
  AcEmuLayout layouts[AC_EMU_MATRICES];
  const void *matrices[AC_EMU_MATRICES];
  uint32_t alignments[AC_EMU_MATRICES], bias_alignment; // what the algorithm counts on
  float alpha, beta;
  void *workspace;
  size_t workspace_size;
} AcEmuProduct;

// Says why, and returns `status`.
cublasStatus_t ac_emu_blas_refuse(cublasStatus_t status, const char *reason);
// Checks the formula and the layouts alone.
cublasStatus_t ac_emu_product_validate(const AcEmuProduct *product);
cublasStatus_t ac_emu_product_enqueue(const AcEmuProduct *product, cudaStream_t stream);

#endif
