// What the gradient of pooling takes: the tap of each maximum, and the way back. Every operand's
// channels are adjacent, and a window has at most 256 taps.
#ifndef ARENAC_RUNTIME_CPU_UNPOOL_H
#define ARENAC_RUNTIME_CPU_UNPOOL_H

#include "runtime/cpu/window.h"

typedef struct {
  int64_t channels;
  AcWindow window;
} AcChannelWindow;

// The number of the first tap that holds each window's maximum.
void ac_pool_taps(AcRun *run, const AcChannelWindow *pool, uint8_t *taps, const float *x);

// Adds each element of x to the place under its tap, or with no taps to all of its window. That is
// the transposed one. The taps have the strides of x.
void ac_unpool(AcRun *run, const AcChannelWindow *pool, float *y, const float *x,
               const uint8_t *taps);

#endif
