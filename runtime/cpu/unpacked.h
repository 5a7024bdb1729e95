// Large matrix products whose B changes from run to run, as trained weights and gradients do.
#ifndef ARENAC_RUNTIME_CPU_UNPACKED_H
#define ARENAC_RUNTIME_CPU_UNPACKED_H

#include "runtime/cpu/matmul.h"

// Each thread's room, in floats: a multiple of 16, and no less than the lesser of
// AC_UNPACKED_LEAST_ROOM and ac_unpacked_room.
enum { AC_UNPACKED_LEAST_ROOM = 32 * 1024, AC_UNPACKED_BEST_ROOM = 116 * 1024 };
enum { AC_UNPACKED_DEPTH = 384, AC_UNPACKED_BAND = 48 };

// All the room that a product can use.
static inline int64_t ac_unpacked_room(int64_t depth, int64_t columns) {
  int64_t rows = ac_round_up(ac_min(depth, AC_UNPACKED_DEPTH), 16);
  return ac_min(rows * ac_round_up(columns, AC_SPAN) + AC_UNPACKED_BAND * (rows + 16),
                AC_UNPACKED_BEST_ROOM);
}

// ac_matmul, to the same bits. A and B may have any strides, but the columns of C and of the
// residual are adjacent. The workspace has `room` floats for each of so many threads.
void ac_matmul_unpacked(AcRun *run, const AcMatmul *matmul, float *c, const float *a,
                        const float *b, const float *bias, const float *residual, void *workspace,
                        int64_t room, int threads);

#endif
