// What the compiler has to know of runtime/cpu/winograd.h.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_SIZES_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_SIZES_H

#include <stdint.h>

// The points and the taps that a patch may have across. Downwards it has 4 or 6 points, or one for
// each tap.
#define AC_WINOGRAD_LINES(X)                                                                       \
  X(4, 3) X(6, 3) X(8, 3) X(6, 4) X(6, 5) X(8, 5) X(8, 7) X(10, 5) X(10, 7) X(12, 7)

enum {
  AC_MOST_POINTS = 12,   // across
  AC_MOST_ROWS = 7,      // of points
  AC_MOST_PATCHES = 28,  // in a block
  AC_MOST_SUMS = 168,    // a block's patches times their points across
  AC_MOST_CHUNK = 128,   // channels
  AC_POINT_DEPTH = 16,   // channels whose weights are transformed together
  AC_STRIPE_VECTORS = 2, // of filters that are computed together
};

// For one patch: the points of a chunk of its inputs, and a stripe of its outputs on their way
// back.
static inline int64_t ac_winograd_floats(int lanes, int rows, int points, int outputs, int chunk) {
  const int held = (chunk + AC_POINT_DEPTH - 1) / AC_POINT_DEPTH * AC_POINT_DEPTH;
  return (int64_t)rows * (points * held + outputs * AC_STRIPE_VECTORS * lanes);
}

#endif
