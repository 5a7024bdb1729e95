// What the trials of sliding windows share.
#pragma once

#include "tests/cpu/trial.h"

#include "runtime/cpu/filters.h"

enum { IMAGE, Z, Y, X, CHANNEL };

typedef struct Problem {
  int64_t images;
  AcAxis axes[AC_SPATIAL];
  int64_t taps[ARRAY_RANK], tap_count;
  Array x, residual, y;
  int unit_axis;
  AcConv conv; // also holds the window and the activation for the others
  AcPoolKind pool;
  int points[AC_SPATIAL], chunk;   // for Winograd's convolution
  arenac_element_type weight_type; // likewise
  const float *packed;
  Array weights; // [groups, taps * channels, filters], for a kernel that packs them itself
  const AcNarrowWeights *narrow;
  Array bias, scale, shift;
  void (*kernel)(Trial *t, const struct Problem *p, float *y, const float *x,
                 const float *residual);
} Problem;

// Returns how many taps the outputs of one channel have in all.
int64_t draw_window(Trial *t, Problem *p, bool may_transpose);
void draw_images(Trial *t, Problem *p, int64_t channels, int64_t filters, bool residual);
// The pixel of x under a tap of an output, or NULL in the padding.
const float *pixel_under(const Problem *p, const int64_t *output, const int64_t *tap);
AcImage image_of(Array a);
AcFilters filters_of(const Problem *p, Array weights);
void run_problem(Trial *t, Problem *p);
// `weight` leads to the first of a filter's weights, by tap and then by channel.
double convolved(const Problem *p, const int64_t *output, const float *weight, int64_t stride);
