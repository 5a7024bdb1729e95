// Convolution by Winograd's minimal filtering, for signals and flat images with unit strides. It
// takes a half to a quarter of the multiplications. The weights are those of ac_conv, and are
// transformed as they are needed, so each call may cut its image into patches of another shape.
//
// Along an axis a patch has 4 to 12 points and yields points - taps + 1 outputs, or else it has
// one point for each tap and yields one. An infinity or NaN in the input spoils its whole patch.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_H

#include "runtime/cpu/conv.h"
#include "runtime/cpu/winograd_sizes.h"

// Every operand's channels are adjacent, and the input's activation is only bounds. X, or else Y if
// X has one point for each tap, has the points and taps of one of AC_WINOGRAD_LINES.
typedef struct {
  AcConv conv;
  int y_points, x_points;
  arenac_element_type weight_type; // float32, a half or uint8
  int chunk;                       // channels whose products are summed before they join y
  int block, threads;              // each thread transforms a block of patches at once
  int32_t zero;                    // of codes that have no zero points
} AcWinograd;

// The operands are those of ac_conv. Each thread has ac_winograd_floats of the workspace.
void ac_winograd(AcRun *run, const AcWinograd *conv, float *y, const float *x, const void *weights,
                 const float *bias, const float *residual, const float *scale, const float *shift,
                 void *workspace);
// The same with codes of 8 bits, as ac_narrow_conv takes them. Each filter has one scale, and the
// channels are a multiple of four. The zero points may be NULL.
void ac_winograd_on_codes(AcRun *run, const AcWinograd *conv, float *y, const float *x,
                          const void *codes, const float *bias, const float *residual,
                          const float *scales, const void *zeros, void *workspace);

#endif
