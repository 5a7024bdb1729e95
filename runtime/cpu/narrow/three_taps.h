// A quicker way through integer convolutions of stride 1 with three taps along X, for
// ac_integer_conv. It needs the registers of AVX-512, and AMX is quicker still.
#ifndef ARENAC_RUNTIME_CPU_NARROW_THREE_TAPS_H
#define ARENAC_RUNTIME_CPU_NARROW_THREE_TAPS_H

#include "runtime/cpu/narrow/dot_tile.h"
#include "runtime/cpu/narrow/integer.h"

#if defined(DOT_VNNI) && AC_LANES == 16 && !defined(DOT_AMX)
#define AC_HAS_THREE_TAPS
// False, with nothing done, for any other convolution.
bool ac_convolve_three_taps(AcRun *run, const AcIntegerConv *conv,
                            const AcIntegerOperands *operands);
#endif

#endif
