// Windows that keep the channels apart, or nearly: depthwise convolution and pooling. Every
// operand's channels are adjacent.
#ifndef ARENAC_RUNTIME_CPU_CHANNELWISE_H
#define ARENAC_RUNTIME_CPU_CHANNELWISE_H

#include "runtime/cpu/activation.h"
#include "runtime/cpu/window.h"

// y = activation(conv(x, weights) + bias + residual), where each group has as many filters as
// channels
typedef struct {
  int64_t channels;
  int group_size; // 1, or another power of two that divides a vector
  AcWindow window;
  AcActivation activation;
} AcDepthwise;

// The weights are [channels / AC_LANES, taps, group_size, AC_LANES], filled up with zeros. The bias
// and the residual may be NULL, and the residual y.
void ac_depthwise(AcRun *run, const AcDepthwise *conv, float *y, const float *x,
                  const float *weights, const float *bias, const float *residual);

typedef enum {
  AC_POOL_MAX, // NaN if any element is
  AC_POOL_SUM,
  AC_POOL_AVERAGE,        // over the taps on the input
  AC_POOL_AVERAGE_PADDED, // over all the taps
} AcPoolKind;

typedef struct {
  AcPoolKind kind;
  int64_t channels;
  AcWindow window;
} AcPool;

void ac_pool(AcRun *run, const AcPool *pool, float *y, const float *x);

#endif
