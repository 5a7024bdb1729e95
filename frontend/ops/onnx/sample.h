// Reading an image between its pixels, at coordinates that are computed at run time.
#pragma once

#include "frontend/ops/onnx/window.h"

enum { MAX_TAPS = 4 };

// The neighbours of some coordinates along one axis. All of these broadcast against each other.
typedef struct {
  int count;
  Value *position[MAX_TAPS]; // int64
  Value *weight[MAX_TAPS];   // NULL for one
  Value *inside[MAX_TAPS];   // a pixel counts as zero where this is false; NULL for nowhere
} Taps;

typedef enum { BEYOND_ZERO, BEYOND_EDGE, BEYOND_MIRROR, BEYOND_MIRROR_PAST_EDGE } Beyond;

Taps linear_taps(Builder *b, Value *coordinates);
// Brings the positions into [0, extent), as the image continues beyond its edges.
Taps taps_confined(Builder *b, Taps taps, Extent extent, Beyond beyond);
// Combines, with OP_ADD or OP_MAX, the weighted pixels of x at every choice of a tap from each of
// `rank` spatial axes. `leading` index the axes before those. One more axis after them is taken
// whole, and stays last.
Value *interpolate(Builder *b, ScalarOp combine, Value *x, Values leading, const Taps *axes,
                   int rank);
