// The innermost kernel of integer products: some rows of bytes by one panel of codes, into int32.
#ifndef ARENAC_RUNTIME_CPU_NARROW_DOT_TILE_H
#define ARENAC_RUNTIME_CPU_NARROW_DOT_TILE_H

#include "runtime/cpu/narrow/dots.h"

#if defined(__AMX_INT8__) && AC_LANES == 16
#define DOT_AMX
#endif

// A microcontroller has little stack, and no cache to block for.
#ifdef AC_PORTABLE
enum { DOT_MOST_ROWS = 4, DOT_LEAST_ROWS = 2, DOT_PLANE_BYTES = 512 };
#elif defined(DOT_AMX)
enum { DOT_MOST_ROWS = 32, DOT_LEAST_ROWS = 32, DOT_PLANE_BYTES = 38 << 10 };
#else
enum { DOT_MOST_ROWS = 24, DOT_LEAST_ROWS = 6, DOT_PLANE_BYTES = (30 << 10) / DOT_STEPS };
#endif

typedef struct {
  const uint8_t *inputs; // and the second step's DOT_PLANE_BYTES further on
  int64_t input_stride;
  const uint8_t *weights;
  int64_t words; // of the depth
  int rows, vectors;
  bool nibbles;
  // The rows of both are AC_PANEL apart, unless `start_stride` is 0. They may be the same.
  const uint32_t *start;
  int64_t start_stride;
  uint32_t *sums;
  // Memory that later tiles will want: an address, which moves on by a step for each word.
  uintptr_t prefetch;
  int64_t prefetch_step;
} AcDotTile;

// A thread calls the first before its tiles, and the last after them.
void ac_dot_tiles_begin(void);
void ac_dot_tile(AcDotTile *tile);
void ac_dot_tiles_end(void);

#endif
