// Block and tile sizes of the CPU's kernels. Each may be set with -D, and none changes a result.
#ifndef ARENAC_RUNTIME_CPU_TUNING_H
#define ARENAC_RUNTIME_CPU_TUNING_H

#include "runtime/cpu/operands.h"

// The rows of a product's register tile, from 4 to 6.
#ifndef AC_PRODUCT_ROWS
#define AC_PRODUCT_ROWS 6
#endif

// The pixels or rows that meet all the weights together.
#ifndef AC_BLOCK_PIXELS
#define AC_BLOCK_PIXELS 288
#endif

// A slab of the weights: its rows at most, up to 1024, and the floats that it aims at.
#ifndef AC_SLAB_DEPTH
#define AC_SLAB_DEPTH (AC_LANES == 16 ? 1024 : 512)
#endif
#ifndef AC_SLAB_FLOATS
#define AC_SLAB_FLOATS (32 * 1024)
#endif

// The floats of weights that a thread's own cache keeps from one tick of a recurrent layer to the
// next.
#ifndef AC_NEAR_FLOATS
#define AC_NEAR_FLOATS (256 * 1024)
#endif

// What handing work to other threads and waiting for them costs, in multiply-adds of a vector; and
// how many times that a piece must be worth for another thread to take it over.
#ifndef AC_HAND_OVER_COST
#define AC_HAND_OVER_COST 2048
#endif
#ifndef AC_PIECE_HAND_OVERS
#define AC_PIECE_HAND_OVERS 16
#endif

#endif
