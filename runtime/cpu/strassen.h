// A matrix product with constant weights by one level of Strassen's algorithm, which trades weights
// of 7/4 the size and a workspace for 7/8 of the multiplications.
//
// Each sample's rows are taken in pairs, 0 with 1 and so on. The rounding errors, infinities and
// NaNs of either row of a pair reach the other.
#ifndef ARENAC_RUNTIME_CPU_STRASSEN_H
#define ARENAC_RUNTIME_CPU_STRASSEN_H

#include "runtime/abi/run.h"
#include "runtime/cpu/activation.h"

// C = activation(A x B + bias + residual), with every operand's columns adjacent
typedef struct {
  int64_t depth, columns; // both even
  AcBatch rows;           // for C, A and the residual
  int64_t sample_rows;    // so many in a run belong to one sample
  // Each thread holds a block of pairs, and for each 7 * (depth / 2 + AC_SPAN) floats.
  int block, threads;
  AcActivation activation;
} AcStrassen;

// B is cut into stretches of 2 * AC_SPAN columns, and each of those into quarters P Q over R S. The
// weights hold seven packed matrices for each stretch: P + S, P, Q - S, R - P, S, P + Q and R + S.
// The bias and the residual may be NULL, and the residual C.
void ac_strassen(AcRun *run, const AcStrassen *strassen, float *c, const float *a,
                 const float *weights, const float *bias, const float *residual, void *workspace);

#endif
