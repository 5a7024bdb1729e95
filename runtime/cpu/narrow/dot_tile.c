// One body makes the kernel of every height and width, as in runtime/cpu/tile.c.
#include "runtime/cpu/narrow/dot_tile.h"

#include "runtime/cpu/tile.h"

#ifdef DOT_AMX
#include "runtime/cpu/narrow/amx.h"
#endif

// A dot product takes several cycles, so a narrow panel needs more rows to keep the processor busy.
// The lower half takes the addresses of the upper.
#ifdef AC_PORTABLE
enum { HEIGHT = 2, TALL_VECTORS = 0 };
#elif AC_LANES == 4
enum { HEIGHT = 6, TALL_VECTORS = 0 };
#else
enum { HEIGHT = 6, TALL_VECTORS = AC_PANEL_VECTORS / 2 };
#endif
enum { TALL = 2 * HEIGHT };

typedef Words Sums[TALL][AC_PANEL_VECTORS];

INLINE void add_word(Sums sums, const uint8_t *const *inputs, int64_t upper, int64_t lower,
                     const uint8_t *weights, int rows, int vectors, bool nibbles) {
  const int halves = nibbles ? 2 : 1;
  EACH(half, halves) EACH(step, DOT_STEPS) {
    Words w[AC_PANEL_VECTORS] = {{0}};
    EACH(v, vectors) {
      const Words word = words_load(weights + v * VECTOR_BYTES);
      w[v] = dot_weights(nibbles ? nibbles_of(word, half) : word, step, SIGNED_WEIGHTS);
    }
    EACH(r, rows) {
      const int64_t at = (r < HEIGHT ? upper : lower) + half * AC_WORD + step * DOT_PLANE_BYTES;
      const Words x = dot_operand(word_spread(inputs[r % HEIGHT] + at));
      EACH(v, vectors) sums[r][v] = dot(sums[r][v], x, w[v], SIGNED_WEIGHTS);
    }
  }
}

INLINE void multiply(AcDotTile *tile, int64_t first_row, int rows, int vectors, bool nibbles) {
  Sums sums = {{{0}}};
  const uint8_t *inputs[HEIGHT];
  const uint32_t *start = tile->start + first_row * tile->start_stride;
  EACH(r, rows) {
    EACH(v, vectors) sums[r][v] = words_load(start + v * AC_LANES);
    if (r + 1 < rows) start += tile->start_stride;
    if (r >= HEIGHT) continue;
    inputs[r] =
        r ? inputs[r - 1] + tile->input_stride : tile->inputs + first_row * tile->input_stride;
    KEEP(inputs[r]);
  }
  const uint8_t *weights = tile->weights, *end = weights + tile->words * vectors * VECTOR_BYTES;
  const int64_t step = tile->prefetch_step;
  int64_t upper = 0, lower = HEIGHT * tile->input_stride;
  uintptr_t prefetch = tile->prefetch;
  do {
    add_word(sums, inputs, upper, lower, weights, rows, vectors, nibbles);
    if (rows <= HEIGHT) __builtin_prefetch((const void *)prefetch, 0, 2);
    if (rows <= HEIGHT && vectors * VECTOR_BYTES > AC_CACHE_LINE)
      __builtin_prefetch((const void *)(prefetch + AC_CACHE_LINE), 0, 2);
    prefetch += (uintptr_t)step;
    upper += ac_codes_in_word(nibbles), lower += ac_codes_in_word(nibbles);
    KEEP(upper);
    if (rows > HEIGHT) KEEP(lower);
    weights += vectors * VECTOR_BYTES;
  } while (weights != end);
  tile->prefetch = prefetch;
  uint32_t *to = tile->sums + first_row * AC_PANEL;
  EACH(r, rows) EACH(v, vectors) words_store(to + r * AC_PANEL + v * AC_LANES, sums[r][v]);
}

#ifdef AC_PORTABLE

_Static_assert(HEIGHT == 2 && AC_PANEL_VECTORS == 2, "each has two cases below");

// The bounds keep the compiler from unrolling past the sums' end.
static void multiply_rows(AcDotTile *tile, int64_t first_row, int rows) {
  multiply(tile, first_row, rows > 1 ? HEIGHT : 1, tile->vectors > 1 ? AC_PANEL_VECTORS : 1,
           tile->nibbles);
}

#else

typedef void Kernel(AcDotTile *tile, int64_t first_row);

#define DEFINE(rows, vectors, nibbles)                                                             \
  static void tile_##rows##x##vectors##_##nibbles(AcDotTile *tile, int64_t first_row) {            \
    multiply(tile, first_row, rows, vectors, nibbles);                                             \
  }
#define NAME(rows, vectors, nibbles)                                                               \
  [nibbles][rows - 1][vectors - 1] = tile_##rows##x##vectors##_##nibbles,
#define HEIGHTS(X, vectors)                                                                        \
  X(1, vectors, 0)                                                                                 \
  X(2, vectors, 0) X(3, vectors, 0) X(4, vectors, 0) X(5, vectors, 0) X(6, vectors, 0)             \
      X(1, vectors, 1) X(4, vectors, 1)
#if AC_LANES == 16
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4) X(12, 1, 0) X(12, 2, 0)
#elif AC_LANES == 8
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) X(12, 1, 0)
#else
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4)
#endif

SHAPES(DEFINE)
static Kernel *const kernels[2][TALL][AC_PANEL_VECTORS] = {SHAPES(NAME)};

static void multiply_rows(AcDotTile *tile, int64_t first_row, int rows) {
  kernels[tile->nibbles][rows - 1][tile->vectors - 1](tile, first_row);
}

#endif

// Nibbles take registers to unpack, and so have only two heights.
static int next_height(const AcDotTile *tile, int left) {
  enum { NIBBLE_HEIGHT = HEIGHT < 4 ? HEIGHT : 4 };
  if (tile->nibbles) return left >= NIBBLE_HEIGHT ? NIBBLE_HEIGHT : 1;
  return left >= TALL && tile->vectors <= TALL_VECTORS ? TALL : ac_even_height(left, HEIGHT);
}

void ac_dot_tile(AcDotTile *tile) {
#ifdef DOT_AMX
  amx_take_depth(tile);
#endif
  for (int row = 0, rows; tile->words && row < tile->rows; row += rows)
    multiply_rows(tile, row, rows = next_height(tile, tile->rows - row));
}

void ac_dot_tiles_begin(void) {
#ifdef DOT_AMX
  amx_configure();
#endif
}

void ac_dot_tiles_end(void) {
#ifdef DOT_AMX
  _tile_release();
#endif
}
