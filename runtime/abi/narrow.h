// How a sum of integers becomes an 8-bit result, on either target.
//
// A quantised tensor holds codes, which stand for (code - zero) * scale. Every operation on codes
// is an exact sum in int32 and one ac_rescale, so all targets give the same bits.
#ifndef ARENAC_RUNTIME_ABI_NARROW_H
#define ARENAC_RUNTIME_ABI_NARROW_H

#include <stdint.h>

// A rescaled sum is moved by `zero` and held from `low` to `high`, which may stand for a ReLU too.
typedef struct {
  int32_t zero, low, high;
} AcCodes;

// The sum of two quantised tensors: rescale(a * weights[0] + b * weights[1] + offset, factor). The
// weights are the scales' ratio in 16-bit integers, and the offset takes out both zero points.
typedef struct {
  int32_t weights[2], offset;
  float factor;
  AcCodes codes;
} AcCodeSum;

// Activations that are rounded on the way into a product become codes from -127 to 127, with one
// scale for each block. A block whose largest magnitude is under the least peak is scaled as that.
#define AC_LARGEST_ROUNDED 127
#define AC_LEAST_PEAK 1e-30f

#endif
