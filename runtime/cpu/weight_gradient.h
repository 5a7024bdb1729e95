// The gradient of a convolution's weights: for each tap, channel and filter, the sum over all
// pixels of dy times the input under the tap.
#ifndef ARENAC_RUNTIME_CPU_WEIGHT_GRADIENT_H
#define ARENAC_RUNTIME_CPU_WEIGHT_GRADIENT_H

#include "runtime/cpu/filters.h"

// dw = addend + the gradient for input_activation(x * scale + shift). The filters of dw and of the
// addend are adjacent. The addend may be NULL or dw. The activation is only bounds, and comes only
// with a scale and shift.
typedef struct {
  int64_t groups, channels, filters; // the last two count those of one group
  AcWindow window;                   // from x to dy
  AcFilters dw, addend;
  AcActivation input_activation;
  int threads; // that the workspace has room for
} AcWeightGradient;

typedef struct {
  float *dw;
  const float *x, *dy, *addend, *scale, *shift;
} AcGradientOperands;

// Each thread copies so many pixels of dy and of x at a time, with so many floats of each.
enum { AC_GRADIENT_PIXELS = 128, AC_GRADIENT_COLUMNS = 512, AC_GRADIENT_ROWS = 112 };

// A thread's workspace has AC_GRADIENT_PIXELS rows of AC_GRADIENT_ROWS floats, and as many of the
// filters, in whole panels and up to AC_GRADIENT_COLUMNS.
void ac_weight_gradient(AcRun *run, const AcWeightGradient *gradient, AcGradientOperands operands,
                        void *workspace);

// For groups of one channel and one filter, which are adjacent in every operand. The window is the
// transposed one, from dy to x.
void ac_depthwise_gradient(AcRun *run, const AcWeightGradient *gradient,
                           AcGradientOperands operands);

// Sets dw to the addend, or to zero, in a range of groups.
void ac_start_gradient(const AcWeightGradient *gradient, AcGradientOperands operands,
                       int64_t first_group, int64_t end_group);

#endif
