// Winograd's method in a training step, for flat images, 3 by 3 taps, one group, and unit strides
// and dilations. The weights are transformed as they are needed, and never kept. Channels and
// filters are adjacent in every image, and come in whole vectors. An infinity or NaN spoils its
// whole patch.
//
// Each thread's workspace is made of the sheets of runtime/cpu/patches.h.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_TRAINING_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_TRAINING_H

#include "runtime/cpu/weight_gradient.h"

// A thread holds sheets of `block` patches for all the channels and for one span of the filters,
// and the taps of one span of each. Of those taps' points it holds one row, or else all the points
// of all the weights. The input's activation is only bounds, and comes only with a scale and shift.
typedef struct {
  AcConv conv;
  AcFilters filters;
  int block, threads;
  bool holds_weights;
  int64_t thread_floats;
} AcUnpackedWinograd;

void ac_winograd_unpacked(AcRun *run, const AcUnpackedWinograd *conv, float *y, const float *x,
                          const float *weights, const float *bias, const float *residual,
                          const float *scale, const float *shift, void *workspace);

// A block of patches is summed before it is added to dw, so its size is no matter of workspace.
enum { AC_GRADIENT_PATCHES = 64, AC_GRADIENT_CHANNELS = 32 };

// A thread holds sheets of `block` patches for `spans` of the channels and one of the filters, and
// one of AC_GRADIENT_CHANNELS rows.
typedef struct {
  AcWeightGradient gradient;
  int block, spans;
  int64_t thread_floats;
} AcWinogradGradient;

void ac_winograd_gradient(AcRun *run, const AcWinogradGradient *gradient,
                          AcGradientOperands operands, void *workspace);

#endif
