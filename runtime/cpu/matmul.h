// Matrix products. Any strides work, and the residual may be C itself.
#ifndef ARENAC_RUNTIME_CPU_MATMUL_H
#define ARENAC_RUNTIME_CPU_MATMUL_H

#include "runtime/abi/run.h"
#include "runtime/cpu/activation.h"
#include "runtime/cpu/narrow_weights.h"

// C [rows, columns] = activation(A [rows, depth] x B [depth, columns] + bias + residual)
typedef struct {
  int64_t rows, depth, columns; // only the depth may be zero
  bool packed;                  // B is in panels, and has no strides
  AcStrides c, a, b, residual;
  AcBatch batch; // for C, A, B and the residual
  AcActivation activation;
} AcMatmul;

// The bias and the residual may be NULL.
void ac_matmul(AcRun *run, const AcMatmul *matmul, float *c, const float *a, const float *b,
               const float *bias, const float *residual);
// The same with one matrix of narrow weights, which does not count as `packed`.
void ac_narrow_matmul(AcRun *run, const AcMatmul *matmul, float *c, const float *a,
                      const AcNarrowWeights *b, const float *bias, const float *residual);

#endif
