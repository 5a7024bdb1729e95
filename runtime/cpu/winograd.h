// Convolution by Winograd's minimal filtering, for flat images with unit strides and dilations. It
// trades larger weights and a workspace for a half to a fifth of the multiplications.
//
// The image is cut into patches. Along each axis a patch has 4, 6 or 8 points, or 1 for a single
// tap, and yields points - taps + 1 outputs. An infinity or NaN in the input spoils its whole
// patch.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_H

#include "runtime/cpu/activation.h"
#include "runtime/cpu/window.h"

// y = activation(conv(x, weights) + bias + residual), with every operand's channels adjacent
typedef struct {
  int64_t channels, filters;
  AcWindow window; // with no Z axis
  int y_points, x_points;
  // Each thread transforms a block of patches at once. For each point, it holds that many rows of
  // `channels` and of AC_PANEL floats, and two vectors more.
  int block, threads;
  AcActivation activation;
} AcWinograd;

// The weights are a packed matrix [y_points * x_points * channels, filters]. Along an axis, point i
// has the taps' polynomial at the i-th number, divided by the product of that number's distances
// from the others; the last point has the last tap. The numbers are 0, 5/8, -5/8, 3/2, -3/2 for six
// points, and otherwise the first of 0, 1, -1, 2, -2, 1/2, -1/2. The bias and the residual may be
// NULL, and the residual y.
void ac_winograd(AcRun *run, const AcWinograd *conv, float *y, const float *x, const float *weights,
                 const float *bias, const float *residual, void *workspace);

#endif
