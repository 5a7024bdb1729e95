// The activations that a kernel applies to its result, or to its input, while that is in the cache.
#ifndef ARENAC_RUNTIME_CPU_ACTIVATION_H
#define ARENAC_RUNTIME_CPU_ACTIVATION_H

#include "runtime/abi/activation.h"
#include "runtime/cpu/operands.h"

#include <math.h>

// Kernels apply what is only a pair of bounds in registers, and leave the rest to ac_activate.
typedef struct {
  float low, high;
} AcBounds;
#define AC_UNBOUNDED ((AcBounds){-INFINITY, INFINITY})

static inline bool ac_is_only_bounds(AcActivation f) { return f.function <= AC_CLAMP; }

static inline AcBounds ac_bounds_of(AcActivation f) {
  if (f.function == AC_CLAMP) return (AcBounds){f.alpha, f.beta};
  return (AcBounds){f.function == AC_RELU ? 0 : -INFINITY, INFINITY};
}

// In place, on rows that are `stride` apart. Does nothing for what is only bounds.
void ac_activate(AcActivation f, float *x, int64_t stride, int64_t rows, int64_t columns);

#endif
