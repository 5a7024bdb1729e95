// The innermost kernel of every matrix product: a few rows by one panel of columns, in registers.
//
//   C = bounded(bias + addend + A x B)
//
// A is read an element at a time, so it may have any strides and is never copied. Each sum is taken
// in order of depth, so cutting a product into tiles in any way gives the same bits.
#ifndef ARENAC_RUNTIME_CPU_TILE_H
#define ARENAC_RUNTIME_CPU_TILE_H

#include "runtime/cpu/activation.h"

enum { AC_TILE_ROWS = 6, AC_CACHE_LINE = 64, AC_LINE_FLOATS = AC_CACHE_LINE / sizeof(float) };

// Six rows of one vector are too few sums to keep the processor busy, so such tiles may be twice
// as tall. Only with the widest vectors are there many layers so narrow.
#define AC_TALL_COLUMNS (AC_LANES == 16 ? AC_LANES : 0)
enum { AC_TALL_ROWS = AC_TALL_COLUMNS ? 2 * AC_TILE_ROWS : AC_TILE_ROWS };

// A stretch of the depth: `depth` columns of A from offset `a`, and as many rows of B from row `b`.
// A convolution has one for each tap of its window that is not in the padding.
typedef struct {
  int64_t a, b, depth;
} AcSegment;

typedef struct {
  const AcSegment *segments;
  int segment_count;
  int columns; // up to AC_PANEL
  const float *a;
  AcStrides a_strides;
  bool is_planar; // A is an image whose channels lie far apart
  const float *b; // its rows are read in whole vectors
  int64_t b_stride;
  const float *bias, *addend; // either may be NULL; the addend may be C
  int64_t addend_stride;
  float *c;
  int64_t c_stride;
  AcBounds bounds;
  // Memory that later tiles will want: an address, and how many bytes to move on for each row of B.
  uintptr_t prefetch;
  int64_t prefetch_step;
} AcTile;

// A step's counting and prefetching are a fifth of its instructions or more, which shows when
// another thread shares the core. So the usual cases have unrolled kernels of their own, which ask
// for a cache line at every so many steps.
#define AC_TILE_UNROLL (AC_LANES > 4 ? 4 : 1)
enum { AC_STEPS_A_PREFETCH = AC_PANEL > AC_LINE_FLOATS ? 1 : 2 };

typedef void AcTileKernel(const AcTile *tile);
extern AcTileKernel *const ac_tile_kernels[AC_TALL_ROWS][AC_PANEL_VECTORS];
// For rows of A and a panel of B without gaps; and for a whole panel with any strides.
extern AcTileKernel *const ac_dense_kernels[AC_TILE_ROWS][AC_PANEL_VECTORS];
extern AcTileKernel *const ac_strided_kernels[AC_TILE_ROWS];

static inline AcTileKernel *ac_tile_kernel(const AcTile *tile, int rows) {
  const unsigned last_vector = (unsigned)(tile->columns - 1) / AC_LANES;
#if AC_TILE_UNROLL > 1
  if (rows <= AC_TILE_ROWS && !tile->is_planar &&
      tile->prefetch_step <= AC_CACHE_LINE / AC_STEPS_A_PREFETCH) {
    const bool is_dense =
        tile->a_strides.column == 1 && tile->b_stride == (last_vector + 1) * AC_LANES;
    if (is_dense && (tile->columns == AC_PANEL || last_vector + 1 < AC_PANEL_VECTORS))
      return ac_dense_kernels[rows - 1][last_vector];
    if (tile->columns == AC_PANEL) return ac_strided_kernels[rows - 1];
  }
#endif
  return ac_tile_kernels[rows - 1][last_vector];
}

static inline void ac_tile(const AcTile *tile, int rows) { ac_tile_kernel(tile, rows)(tile); }

// One or two rows by AC_SPAN columns of packed panels, which are `panel_floats` apart. So few rows
// of a narrow panel have too few sums to keep the processor busy, and too few streams for the
// memory.
void ac_tile_span(const AcTile *tile, int rows, int64_t panel_floats);

// The height of the next tile with `left` rows to go. Short tiles are slow, so the last few share
// the shortfall.
static inline int ac_even_height(int64_t left, unsigned tallest) {
  if (left >= (int64_t)tallest * AC_TILE_ROWS) return (int)tallest;
  unsigned tiles = ((unsigned)left + tallest - 1) / tallest;
  return (int)(((unsigned)left + tiles - 1) / tiles);
}

static inline int ac_tile_height(int64_t left) { return ac_even_height(left, AC_TILE_ROWS); }

static inline int ac_tile_height_for(int64_t left, int columns) {
  return columns <= AC_TALL_COLUMNS ? ac_even_height(left, AC_TALL_ROWS) : ac_tile_height(left);
}

// The rows of the next block with `left` to go: even shares of at most `limit`, in whole tiles.
static inline int64_t ac_tile_block(int64_t left, int64_t limit) {
  return ac_min(ac_round_up(ac_even_piece(left, limit), AC_TILE_ROWS), ac_min(left, limit));
}

// The step at which so many tiles between them prefetch as much as each reads of a panel's rows. A
// tile manages two cache lines a row.
static inline int64_t ac_prefetch_step(int64_t panel_width, int64_t tiles) {
  return ac_min((int64_t)2 * AC_CACHE_LINE,
                ac_ceil_div(panel_width * (int64_t)sizeof(float), tiles));
}

// Copies a matrix between any strides. It is quick where each side has a unit stride.
void ac_copy_matrix(float *to, AcStrides to_strides, const float *from, AcStrides from_strides,
                    int64_t rows, int64_t columns);
// The same into rows that the tile kernel can take as B, with zeros up to a whole vector.
void ac_copy_padded(float *to, int64_t to_stride, const float *from, AcStrides strides,
                    int64_t rows, int64_t columns);
static inline void ac_pack_panel(float *panel, const float *from, AcStrides strides, int64_t rows,
                                 int columns) {
  ac_copy_padded(panel, AC_PANEL, from, strides, rows, columns);
}
// The same into a packed matrix (runtime/cpu/operands.h).
void ac_pack_matrix(float *packed, const float *from, AcStrides strides, int64_t rows,
                    int64_t columns);

#endif
