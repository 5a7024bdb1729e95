// A quicker way through the usual depthwise convolutions, for ac_depthwise.
#ifndef ARENAC_RUNTIME_CPU_SLIDING_H
#define ARENAC_RUNTIME_CPU_SLIDING_H

#include "runtime/cpu/channelwise.h"

enum { AC_MOST_SLIDING_TAPS = 7 };

typedef struct {
  const AcDepthwise *conv;
  int64_t first_channel, end_channel;
  float *y;
  const float *x, *weights, *bias, *residual;
  bool shares_weights; // every vector of channels has the first one's
} AcSliding;

bool ac_can_slide(const AcWindow *window);
void ac_slide(AcSliding job, int64_t first_line, int64_t end_line);

#endif
