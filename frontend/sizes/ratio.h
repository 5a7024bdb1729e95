// Fractions of extents, for the arithmetic on sizes that leaves the integers on its way.
#pragma once

#include "ir/extent.h"

typedef struct {
  Extent top, bottom; // the bottom is always positive
} Ratio;

static inline Ratio ratio_of(Extent e) { return (Ratio){e, 1}; }
Ratio ratio_negate(Ratio a);
Extent ratio_floor(Ratio a);
Extent ratio_ceil(Ratio a);

// These are false where the result would grow too large to follow, or the divisor may be zero.
bool ratio_add(Ratio a, Ratio b, Ratio *out);
bool ratio_mul(Ratio a, Ratio b, Ratio *out);
bool ratio_div(Ratio a, Ratio b, Ratio *out);
// Restates both over one bottom, so that their tops compare as they do.
bool ratios_align(Ratio *a, Ratio *b);
