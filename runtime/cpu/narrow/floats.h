// Products of floats whose weights are narrow. These are the two ways that an AcNarrowWeights of
// runtime/cpu/narrow_weights.h can multiply.
#ifndef ARENAC_RUNTIME_CPU_NARROW_FLOATS_H
#define ARENAC_RUNTIME_CPU_NARROW_FLOATS_H

#include "runtime/cpu/narrow_weights.h"

// Widens a panel at a time, and gives the bits that the widened weights would.
AcMultiplyGroup ac_multiply_widened;
// Rounds each block of a row to 8 bits, and multiplies integers. It takes codes, and strips of one
// tap whose elements are adjacent in every operand.
AcMultiplyGroup ac_multiply_rounded;

#endif
