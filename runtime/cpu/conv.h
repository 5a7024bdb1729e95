// Convolution of every kind but depthwise, straight from the input: there is no im2col buffer and
// no workspace. Any strides work, and channels-last ones are the quickest.
#ifndef ARENAC_RUNTIME_CPU_CONV_H
#define ARENAC_RUNTIME_CPU_CONV_H

#include "runtime/cpu/activation.h"
#include "runtime/cpu/narrow_weights.h"
#include "runtime/cpu/window.h"

// y = activation(conv(input_activation(x * scale + shift), weights) + bias + residual)
typedef struct {
  int64_t groups, channels, filters; // the last two count those of one group
  AcWindow window;
  AcActivation input_activation, activation;
  bool weights_are_near; // in the cache, so that it is the input that is worth asking for ahead
} AcConv;

// The weights are a packed matrix for each
// group, [taps * channels, filters]. The four operands after them may be NULL, and the residual y.
void ac_conv(AcRun *run, const AcConv *conv, float *y, const float *x, const float *weights,
             const float *bias, const float *residual, const float *scale, const float *shift);
// The same with narrow weights, and nothing done to the input.
void ac_narrow_conv(AcRun *run, const AcConv *conv, float *y, const float *x,
                    const AcNarrowWeights *weights, const float *bias, const float *residual);

#endif
