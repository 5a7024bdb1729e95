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

#ifdef AC_PORTABLE

// Emulated vectors would live on the stack. The sums of two rows by two columns fit the registers.
typedef struct {
  uint32_t left, right;
} Pair;

typedef struct {
  const uint8_t *x, *below, *end;
  const int8_t *weights;
  int word_stride;
  Pair sums, sums_below;
} Block;

INLINE int32_t weight_at(const int8_t *word, int k, bool nibbles) {
  return nibbles ? (uint8_t)word[k % AC_WORD] >> k / AC_WORD * 4 & 15 : word[k];
}

// In order, or the compiler makes all the products first and spills them.
INLINE void add_products(Pair *sums, int32_t x, int32_t left, int32_t right) {
  sums->left += (uint32_t)(x * left);
  sums->right += (uint32_t)(x * right);
  KEEP(sums->left);
  KEEP(sums->right);
}

INLINE void add_term(Block *b, int k, int rows, bool nibbles) {
  const int32_t left = weight_at(b->weights, k, nibbles),
                right = weight_at(b->weights + AC_WORD, k, nibbles);
  add_products(&b->sums, b->x[k], left, right);
  if (rows > 1) add_products(&b->sums_below, b->below[k], left, right);
}

// Written out, since -Os unrolls nothing.
INLINE void add_four_terms(Block *b, int first, int rows, bool nibbles) {
  add_term(b, first, rows, nibbles);
  add_term(b, first + 1, rows, nibbles);
  add_term(b, first + 2, rows, nibbles);
  add_term(b, first + 3, rows, nibbles);
}

INLINE void add_words(Block *block, int rows, bool nibbles) {
  Block b = *block;
  do {
    add_four_terms(&b, 0, rows, nibbles);
    if (nibbles) add_four_terms(&b, AC_WORD, rows, nibbles);
    b.x += ac_codes_in_word(nibbles), b.below += ac_codes_in_word(nibbles);
    b.weights += b.word_stride;
  } while (b.x != b.end);
  block->sums = b.sums, block->sums_below = b.sums_below;
}

static void add_one_row(Block *block) { add_words(block, 1, false); }
static void add_two_rows(Block *block) { add_words(block, 2, false); }
static void add_nibbles(Block *block) { add_words(block, 2, true); }

// A single row stands in for the one below it too.
static void multiply_rows(AcDotTile *tile, int64_t first_row, int rows) {
  void (*const add)(Block *) = tile->nibbles ? add_nibbles : rows > 1 ? add_two_rows : add_one_row;
  const int columns = tile->vectors * AC_LANES, down = rows - 1;
  const uint8_t *x = tile->inputs + first_row * tile->input_stride;
  const uint32_t *start = tile->start + first_row * tile->start_stride;
  const uint32_t *start_below = start + down * tile->start_stride;
  uint32_t *sums = tile->sums + first_row * AC_PANEL;
  Block block = {x, x + down * tile->input_stride,
                 x + tile->words * ac_codes_in_word(tile->nibbles),
                 .word_stride = columns * AC_WORD};
  for (int c = 0; c < columns; c += 2) {
    block.weights = (const int8_t *)tile->weights + c * AC_WORD;
    block.sums = (Pair){start[c], start[c + 1]};
    block.sums_below = (Pair){start_below[c], start_below[c + 1]};
    add(&block);
    sums[c] = block.sums.left, sums[c + 1] = block.sums.right;
    if (!down) continue;
    sums[AC_PANEL + c] = block.sums_below.left, sums[AC_PANEL + c + 1] = block.sums_below.right;
  }
}

#else

typedef Words Sums[TALL][AC_PANEL_VECTORS];

INLINE void add_word(Sums sums, const uint8_t *const *inputs, int64_t upper, int64_t lower,
                     const uint8_t *weights, int rows, int vectors, bool nibbles) {
  const int halves = nibbles ? 2 : 1;
  EACH(half, halves) EACH(step, DOT_STEPS) {
    Words w[AC_PANEL_VECTORS];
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
  Sums sums;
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

typedef void Kernel(AcDotTile *tile, int64_t first_row);

#define DEFINE(rows, vectors, nibbles)                                                             \
  static void tile_##rows##x##vectors##_##nibbles(AcDotTile *tile, int64_t first_row) {            \
    multiply(tile, first_row, rows, vectors, nibbles);                                             \
  }
#define NAME(rows, vectors, nibbles)                                                               \
  [nibbles][rows - 1][vectors - 1] = tile_##rows##x##vectors##_##nibbles,
#define HEIGHTS(X, vectors)                                                                        \
  X(1, vectors, 0)                                                                                 \
  X(2, vectors, 0)                                                                                 \
  X(3, vectors, 0)                                                                                 \
  X(4, vectors, 0) X(5, vectors, 0) X(6, vectors, 0) X(1, vectors, 1) X(4, vectors, 1)
#if AC_LANES == 16
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4) X(12, 1, 0) X(12, 2, 0)
#elif AC_PANEL_VECTORS == 2
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) X(12, 1, 0)
#elif defined(AC_NEON)
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4)
#else
#define SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2)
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
