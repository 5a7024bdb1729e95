// A quicker way through convolutions whose sums are short and whose weights are few, for ac_conv:
// first layers and narrow pointwise ones. It gives the same bits as the general way.
#ifndef ARENAC_RUNTIME_CPU_SHALLOW_H
#define ARENAC_RUNTIME_CPU_SHALLOW_H

#include "runtime/cpu/product.h"
#include "runtime/cpu/window.h"

// Portable C does without, since flash is scarce where that runs.
#if AC_LANES > 4 || defined(AC_NEON)
#define AC_HAS_SHALLOW
bool ac_is_shallow(const AcProduct *product, int64_t pixels);
void ac_convolve_shallow(const AcProduct *product, const AcWindow *window, AcShare share);
#endif

#endif
