// The two sums of each channel that a batch norm needs, forwards and backwards.
#ifndef ARENAC_RUNTIME_CPU_CHANNEL_SUMS_H
#define ARENAC_RUNTIME_CPU_CHANNEL_SUMS_H

#include "runtime/abi/run.h"
#include "runtime/cpu/activation.h"

// sums [2, channels] = addend + the sums over all pixels of terms and of terms * x. With a scale
// and shift, a term counts only where x * scale + shift lies strictly within the bounds.
typedef struct {
  int64_t channels;        // adjacent in every operand
  AcBatch pixels;          // in the terms and in x
  int64_t parts;           // at most; the workspace holds [parts, 2, channels] doubles
  int64_t row, addend_row; // from the first sums to the second
  AcActivation bounds;
} AcChannelSums;

// The addend may be NULL or the sums.
void ac_channel_sums(AcRun *run, const AcChannelSums *how, double *sums, const float *terms,
                     const float *x, const double *addend, const float *scale, const float *shift,
                     void *workspace);

#endif
