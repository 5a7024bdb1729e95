// A convolution's weights as a training step holds them: once, with any strides, and changing
// between runs. The convolutions here pack some of them into the workspace, and use those up before
// they pack more.
#ifndef ARENAC_RUNTIME_CPU_FILTERS_H
#define ARENAC_RUNTIME_CPU_FILTERS_H

#include "runtime/cpu/channelwise.h"
#include "runtime/cpu/conv.h"

// Strides, as a window numbers its taps: a transposed convolution's run backwards from `first`.
typedef struct {
  int64_t first, z, y, x;
  int64_t group, channel, filter; // the last two within a group
} AcFilters;

static inline int64_t ac_filters_tap(const AcFilters *filters, const AcWindow *w, int64_t number) {
  int64_t across = ac_max(1, w->x.taps), row = number / across;
  return filters->first + row / w->y.taps * filters->z + row % w->y.taps * filters->y +
         number % across * filters->x;
}

// Copies so many channels and filters of every tap into a panel of [taps * channels, width], and
// fills its rows up with zeros to whole vectors.
void ac_pack_filters(float *panel, int64_t width, const float *weights, const AcFilters *filters,
                     const AcWindow *window, int64_t channels, int columns);

typedef struct {
  AcConv conv;
  AcFilters filters;
  int64_t panels; // that the workspace holds
} AcUnpackedConv;

void ac_conv_unpacked(AcRun *run, const AcUnpackedConv *conv, float *y, const float *x,
                      const float *weights, const float *bias, const float *residual,
                      const float *scale, const float *shift, void *workspace);

typedef struct {
  AcDepthwise conv;
  AcFilters filters;
} AcUnpackedDepthwise;

// The workspace holds all the weights, as ac_depthwise takes them.
void ac_depthwise_unpacked(AcRun *run, const AcUnpackedDepthwise *conv, float *y, const float *x,
                           const float *weights, const float *bias, const float *residual,
                           void *workspace);

#endif
