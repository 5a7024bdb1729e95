// A copy whose two sides lie along different axes.
#ifndef ARENAC_RUNTIME_CPU_TRANSPOSE_H
#define ARENAC_RUNTIME_CPU_TRANSPOSE_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

// Y [rows, columns] = X [rows, columns]
typedef struct {
  int64_t rows, columns;
  AcStrides y, x;
  AcBatch batch; // for Y and X
} AcTranspose;

void ac_transpose(AcRun *run, const AcTranspose *transpose, float *y, const float *x);

#endif
