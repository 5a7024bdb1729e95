// Softmax and the normalisations, over rows whose elements are adjacent. Both work in place.
#ifndef ARENAC_RUNTIME_CPU_NORMALIZE_H
#define ARENAC_RUNTIME_CPU_NORMALIZE_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

typedef struct {
  int64_t length;
  bool logarithm;
  AcBatch rows; // for y and x
} AcSoftmax;

void ac_softmax(AcRun *run, const AcSoftmax *softmax, float *y, const float *x);

// y = (x - mean) / sqrt(variance + epsilon) * scale + shift, over rows of `pieces` times `length`.
typedef struct {
  int64_t pieces, length;
  bool centered; // otherwise the mean counts as zero
  float epsilon;
  AcStrides scale, shift; // by piece and by element; the latter is 0 or 1
  AcBatch rows;           // for y, x, scale and shift
} AcNormalize;

// The scale and the shift may be NULL.
void ac_normalize(AcRun *run, const AcNormalize *normalize, float *y, const float *x,
                  const float *scale, const float *shift);

// The gradient by x, which may overwrite x or dy. That takes the shift's place among the rows.
void ac_normalize_gradient(AcRun *run, const AcNormalize *normalize, float *dx, const float *x,
                           const float *scale, const float *dy);

#endif
