// Builds what a region computes once more, somewhere else.
#pragma once

#include "ir/build.h"

// The copy reads `arguments` for the region's parameters, and the same values from outside it.
// Returns its results. Checks are left out, since the original has made them.
Values build_region_again(Builder *b, const Region *region, Values arguments);
