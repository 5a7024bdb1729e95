// The innermost kernel of Winograd's convolution: for each point of a row, some patches by a stripe
// of filters, in registers.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_TILES_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_TILES_H

#include "runtime/cpu/winograd_block.h"

// A tall tile can afford to work a point's weights out of three taps, which costs less than storing
// them would.
enum { TALLEST = AC_LANES == 16 ? 14 : 6, EVALUATES_TAPS = TALLEST > 6, TILE_TAPS = 3 };

typedef float PointSums[STRIPE];

typedef struct {
  const float *weights;
  float number;  // if not 0, the weights are the polynomial of three taps at this
  int64_t ahead; // bytes from the row's to what this point asks for
} PointWeights;

// Three rows of three taps, which become one: their polynomials at a number.
typedef struct {
  const char *taps;
  bool are_halves;
  int64_t down, across, channel; // strides, in bytes
  float number;
  float *to; // [channels, TILE_TAPS, STRIPE]
} Folding;

typedef struct {
  int points, patches, channels, vectors;
  const float *inputs; // [points, depths, patches, DEPTH], from some depth on
  int64_t point_stride;
  PointWeights of[AC_MOST_POINTS];
  int64_t channel_stride, tap_stride; // of the weights
  // Unless its taps are NULL, this makes the weights, behind the arithmetic of the outer points.
  Folding folding;
  PointSums *sums;             // [points, patches]
  bool adds;                   // to those of earlier channels
  uintptr_t ahead, ahead_step; // weights that will soon be wanted, and the next channel's
} PointRow;

void ac_multiply_point_row(const PointRow *row);

#endif
