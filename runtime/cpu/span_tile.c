// One body makes the tile of every height and width, as in tile.c.
#include "runtime/cpu/span_tile.h"

#include "runtime/cpu/tile.h"

// The tallest that the registers hold.
enum { MOST_ROWS = 2 * AC_PANEL_VECTORS, MOST_VECTORS = 3 };
enum { UNROLL = AC_LANES == 8 ? 4 : 2 };

typedef Vec Sums[MOST_ROWS][MOST_VECTORS];

// What a tile asks for at each turn of its loop.
typedef struct {
  uintptr_t address, step;
} Fetch;

// Some columns of a product, from `vector` on, for the rows from `row` on.
typedef void Kernel(const AcSpanProduct *p, int64_t row, int vector, Fetch fetch);

#define EACH_ROW(r) UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < vectors; v++)

INLINE void add_step(Sums sums, const float *const *a, bool by_rows, int64_t column, const Vec *b,
                     int rows, int vectors) {
  Vec b_row[MOST_VECTORS];
  EACH_VECTOR(v) {
    b_row[v] = b[v];
    KEEP_VEC(b_row[v]);
  }
  EACH_ROW(r) {
    const Vec element = vec_splat(by_rows ? a[r][column] : a[0][column + r]);
    EACH_VECTOR(v) sums[r][v] = vec_fma_in_place(element, b_row[v], sums[r][v]);
  }
}

// The elements of each row of A are adjacent, or else those of each column.
INLINE void run_tile(const AcSpanProduct *p, int64_t row, int vector, Fetch fetch, bool by_rows,
                     int rows, int vectors) {
  const int64_t stride = p->vectors, a_step = by_rows ? 1 : p->a_strides.column;
  Vec *c = p->c + row * stride + vector;
  Sums sums;
  EACH_ROW(r) EACH_VECTOR(v) sums[r][v] = (Vec){0};
  const float *a[MOST_ROWS];
  EACH_ROW(r) a[r] = p->a + (row + r) * p->a_strides.row;
  const Vec *b = p->b + vector;
  int64_t column = 0, left = p->depth;
  for (; left >= UNROLL; left -= UNROLL) {
    KEEP(column);
    __builtin_prefetch((const void *)fetch.address, 0, 2);
    fetch.address += fetch.step;
    UNROLLED for (int i = 0; i < UNROLL; i++, column += a_step, b += stride) {
      add_step(sums, a, by_rows, column, b, rows, vectors);
    }
  }
  for (; left > 0; left--, column += a_step, b += stride)
    add_step(sums, a, by_rows, column, b, rows, vectors);
  if (p->fades) EACH_VECTOR(v) {
      const Vec fade = p->fades[vector + v];
      EACH_ROW(r) sums[r][v] = vec_fma(c[r * stride + v], fade, sums[r][v]);
    }
  EACH_ROW(r) EACH_VECTOR(v) c[r * stride + v] = sums[r][v];
}

#define DEFINE(rows, vectors)                                                                      \
  static void by_columns_##rows##x##vectors(const AcSpanProduct *p, int64_t row, int vector,       \
                                            Fetch fetch) {                                         \
    run_tile(p, row, vector, fetch, false, rows, vectors);                                         \
  }                                                                                                \
  static void by_rows_##rows##x##vectors(const AcSpanProduct *p, int64_t row, int vector,          \
                                         Fetch fetch) {                                            \
    run_tile(p, row, vector, fetch, true, rows, vectors);                                          \
  }
#define NAME(rows, vectors)                                                                        \
  [rows - 1][vectors - 1] = {by_columns_##rows##x##vectors, by_rows_##rows##x##vectors},
#define WIDTHS(X, rows) X(rows, 1) X(rows, 2) X(rows, 3)
#define SHORT(X) WIDTHS(X, 1) WIDTHS(X, 2) WIDTHS(X, 3) WIDTHS(X, 4)
#if AC_PANEL_VECTORS == 4
#define SHAPES(X) SHORT(X) WIDTHS(X, 5) WIDTHS(X, 6) WIDTHS(X, 7) WIDTHS(X, 8)
#else
#define SHAPES(X) SHORT(X)
#endif

SHAPES(DEFINE)
static Kernel *const kernels[MOST_ROWS][MOST_VECTORS][2] = {SHAPES(NAME)};

// The tiles take turns at a column of cache lines of the upcoming rows.
static Fetch next_fetch(const AcSpanProduct *p, int64_t *row, int64_t *byte) {
  const AcUpcoming *next = &p->upcoming;
  if (*row >= next->count) return (Fetch){(uintptr_t)p->b, 0};
  const Fetch fetch = {(uintptr_t)next->rows + (uintptr_t)(*row * next->stride + *byte),
                       (uintptr_t)next->stride};
  *byte += AC_CACHE_LINE;
  if (*byte >= next->length) *byte = 0, *row += p->depth / UNROLL;
  return fetch;
}

void ac_multiply_span(const AcSpanProduct *p) {
  const bool by_rows = p->a_strides.column == 1;
  // A single row's elements may lie any way.
  const int64_t tiles =
      by_rows || p->a_strides.row == 1 ? ac_ceil_div(p->rows, MOST_ROWS) : p->rows;
  const int64_t height = p->rows / tiles, taller_tiles = p->rows % tiles;
  int64_t fetched_rows = 0, fetched_bytes = 0;
  for (int64_t tile = 0, row = 0; tile < tiles; tile++) {
    const int64_t rows = height + (tile < taller_tiles);
    for (int vector = 0, vectors; vector < p->vectors; vector += vectors) {
      const int left = p->vectors - vector;
      vectors = left == MOST_VECTORS + 1 ? left / 2 : (int)ac_min(left, MOST_VECTORS);
      const Fetch fetch = next_fetch(p, &fetched_rows, &fetched_bytes);
      kernels[rows - 1][vectors - 1][by_rows](p, row, vector, fetch);
    }
    row += rows;
  }
}
