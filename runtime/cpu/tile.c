// One body makes the tile kernel of every height and width. Once those are constants, its loops
// unroll and its sums live in registers.
#include "runtime/cpu/tile.h"

#include "runtime/cpu/vector.h"

// A window over an image in planes hops between too many rows for the processor to follow, so it
// asks for what lies so many floats further on.
enum { INPUT_LEAD = 512 };
// Panels whose one row makes eight sums.
enum { MOST_ABREAST = AC_SPAN > AC_PANEL ? 8 / AC_PANEL_VECTORS : 1 };

typedef Vec Sums[AC_TALL_ROWS][AC_PANEL_VECTORS];
typedef const float *Rows[AC_TILE_ROWS];

#define EACH_ROW(r) UNROLLED for (int r = 0; r < rows; r++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < vectors; v++)

// Only the last vector of a row can be short.
INLINE int lanes_of(int v, int vectors, int columns) {
  return v < vectors - 1 ? AC_LANES : columns - v * AC_LANES;
}

INLINE void start_sums(const AcTile *tile, Sums sums, int rows, int vectors, int columns) {
  EACH_VECTOR(v) {
    int lanes = lanes_of(v, vectors, columns);
    Vec bias = tile->bias ? vec_load_part(tile->bias + v * AC_LANES, lanes) : vec_splat(-0.0f);
    EACH_ROW(r) sums[r][v] = bias;
  }
  const float *addend = tile->addend;
  int64_t stride = tile->addend_stride;
  if (addend) EACH_ROW(r) {
      if (r) addend += stride;
      KEEP(addend);
      EACH_VECTOR(v) {
        sums[r][v] += vec_load_part(addend + v * AC_LANES, lanes_of(v, vectors, columns));
      }
    }
}

// There are too few registers for the addresses of a tall tile's rows, so its lower half takes
// those of the upper, with a column of its own.
INLINE void add_tall_product(Sums sums, const float *const *a, int64_t upper, int64_t lower,
                             const float *b, int rows, int vectors) {
  Vec b_row[AC_PANEL_VECTORS];
  EACH_VECTOR(v) {
    b_row[v] = vec_load(b + v * AC_LANES);
    if (rows > 1) KEEP_VEC(b_row[v]);
  }
  EACH_ROW(r) {
    Vec element = vec_splat(a[r % AC_TILE_ROWS][r < AC_TILE_ROWS ? upper : lower]);
    EACH_VECTOR(v) sums[r][v] = vec_fma_in_place(element, b_row[v], sums[r][v]);
  }
}

INLINE void add_outer_product(Sums sums, const float *const *a, int64_t column, const float *b,
                              int rows, int vectors) {
  add_tall_product(sums, a, column, column, b, rows, vectors);
}

INLINE void find_rows(const AcTile *tile, Rows a, int rows) {
  if (rows > AC_TILE_ROWS) rows = AC_TILE_ROWS;
  EACH_ROW(r) {
    a[r] = r ? a[r - 1] + tile->a_strides.row : tile->a;
    KEEP(a[r]);
  }
}

INLINE void prefetch_far(uintptr_t address) { __builtin_prefetch((const void *)address, 0, 2); }

INLINE void add_products(const AcTile *tile, Sums sums, int rows, int vectors) {
  Rows a;
  find_rows(tile, a, rows);
  int64_t a_step = tile->a_strides.column, b_stride = tile->b_stride;
  bool is_planar = tile->is_planar;
  uintptr_t prefetch = tile->prefetch, step = (uintptr_t)tile->prefetch_step;
  const AcSegment *end = tile->segments + tile->segment_count;
  for (const AcSegment *segment = tile->segments; segment < end; segment++) {
    const float *b = tile->b + segment->b * b_stride, *b_end = b + segment->depth * b_stride;
    int64_t column = segment->a, lower = column + AC_TILE_ROWS * tile->a_strides.row;
    do {
      add_tall_product(sums, a, column, lower, b, rows, vectors);
      if (rows <= AC_TILE_ROWS) prefetch_far(prefetch); // a tall tile has no load to spare
      if (vectors * AC_LANES > AC_LINE_FLOATS) prefetch_far(prefetch + AC_CACHE_LINE);
      prefetch += step;
      if (__builtin_expect(is_planar, 0)) prefetch_at(a[0], column + INPUT_LEAD);
      column += a_step;
      lower += a_step;
      KEEP(column);
      if (rows > AC_TILE_ROWS) KEEP(lower);
      b += b_stride;
    } while (b != b_end);
  }
}

INLINE void store_sums(const AcTile *tile, Sums sums, int rows, int vectors, int columns) {
  if (tile->bounds.low != -INFINITY) EACH_ROW(r) EACH_VECTOR(v) {
      sums[r][v] = vec_at_least(sums[r][v], vec_splat(tile->bounds.low));
    }
  if (tile->bounds.high != INFINITY) EACH_ROW(r) EACH_VECTOR(v) {
      sums[r][v] = vec_at_most(sums[r][v], vec_splat(tile->bounds.high));
    }
  float *c = tile->c;
  int64_t stride = tile->c_stride;
  EACH_ROW(r) {
    if (r) c += stride;
    KEEP(c);
    EACH_VECTOR(v) vec_store_part(c + v * AC_LANES, sums[r][v], lanes_of(v, vectors, columns));
  }
}

INLINE void prefetch_below(const float *corner, int64_t stride, int rows, int vectors) {
  uintptr_t step = (uintptr_t)stride * sizeof(float), row = (uintptr_t)corner + rows * step;
  EACH_ROW(r) {
    KEEP(row);
    UNROLLED for (int i = 0; i < vectors * AC_LANES; i += AC_LINE_FLOATS) {
      prefetch_at((const float *)row, i);
    }
    row += step;
  }
}

// The next tile is most likely the one below, and its outputs are often in a far cache.
INLINE void prefetch_outputs(const AcTile *tile, int rows, int vectors) {
  prefetch_below(tile->c, tile->c_stride, rows, vectors);
  if (tile->addend && tile->addend != tile->c)
    prefetch_below(tile->addend, tile->addend_stride, rows, vectors);
}

#define DEFINE(name, rows, vectors, columns, add_products)                                         \
  static void name(const AcTile *tile) {                                                           \
    Sums sums;                                                                                     \
    start_sums(tile, sums, rows, vectors, columns);                                                \
    prefetch_outputs(tile, rows, vectors);                                                         \
    add_products;                                                                                  \
    store_sums(tile, sums, rows, vectors, columns);                                                \
  }
#define DEFINE_KERNEL(rows, vectors)                                                               \
  DEFINE(tile_##rows##x##vectors, rows, vectors, tile->columns,                                    \
         add_products(tile, sums, rows, vectors))
#define NAME_KERNEL(rows, vectors) [rows - 1][vectors - 1] = tile_##rows##x##vectors,

#define HEIGHTS(X, vectors)                                                                        \
  X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#define TALL(X, vectors)                                                                           \
  X(7, vectors) X(8, vectors) X(9, vectors) X(10, vectors) X(11, vectors) X(12, vectors)
#if AC_PANEL_VECTORS == 4
#define SHORT_SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2) HEIGHTS(X, 3) HEIGHTS(X, 4)
#else
#define SHORT_SHAPES(X) HEIGHTS(X, 1) HEIGHTS(X, 2)
#endif
#if AC_TALL_COLUMNS
#define SHAPES(X) SHORT_SHAPES(X) TALL(X, 1)
#else
#define SHAPES(X) SHORT_SHAPES(X)
#endif

SHAPES(DEFINE_KERNEL)
AcTileKernel *const ac_tile_kernels[AC_TALL_ROWS][AC_PANEL_VECTORS] = {SHAPES(NAME_KERNEL)};

#if AC_TILE_UNROLL > 1
// One addition serves two turns.
INLINE void prefetch_in_turn(uintptr_t *address, uintptr_t step, int turn) {
  uintptr_t even = *address;
  KEEP(even);
  prefetch_far(turn % 2 ? even + step : even);
  *address = turn % 2 ? even + 2 * step : even;
}

INLINE void add_unrolled_products(const AcTile *tile, Sums sums, int rows, int vectors,
                                  int64_t a_step, int64_t b_stride) {
  Rows a;
  find_rows(tile, a, rows);
  uintptr_t prefetch = tile->prefetch, step = (uintptr_t)tile->prefetch_step * AC_STEPS_A_PREFETCH;
  const AcSegment *end = tile->segments + tile->segment_count;
  for (const AcSegment *segment = tile->segments; segment < end; segment++) {
    const float *b = tile->b + segment->b * b_stride, *b_end = b + segment->depth * b_stride;
    const float *b_stop = b + (segment->depth & -AC_TILE_UNROLL) * b_stride;
    int64_t column = segment->a;
    // GCC unrolls a loop that ends with an unrolled one, so this one ends with its own step.
    for (; b != b_stop; b += AC_TILE_UNROLL * b_stride) {
      KEEP(column);
      UNROLLED for (int i = 0; i < AC_TILE_UNROLL; i++, column += a_step) {
        if (!__builtin_constant_p(a_step)) KEEP(column);
        add_outer_product(sums, a, column, b + i * b_stride, rows, vectors);
        if (i % AC_STEPS_A_PREFETCH == 0)
          prefetch_in_turn(&prefetch, step, i / AC_STEPS_A_PREFETCH);
      }
    }
    for (; b != b_end; column += a_step, b += b_stride) {
      KEEP(column);
      add_outer_product(sums, a, column, b, rows, vectors);
    }
  }
}

#define DEFINE_DENSE(rows, vectors)                                                                \
  DEFINE(dense_##rows##x##vectors, rows, vectors,                                                  \
         vectors < AC_PANEL_VECTORS ? tile->columns : AC_PANEL,                                    \
         add_unrolled_products(tile, sums, rows, vectors, 1, vectors * AC_LANES))
#define DEFINE_STRIDED(rows, vectors)                                                              \
  DEFINE(strided_##rows, rows, vectors, AC_PANEL,                                                  \
         add_unrolled_products(tile, sums, rows, vectors, tile->a_strides.column, tile->b_stride))
#define NAME_DENSE(rows, vectors) [rows - 1][vectors - 1] = dense_##rows##x##vectors,
#define NAME_STRIDED(rows, vectors) strided_##rows,

SHORT_SHAPES(DEFINE_DENSE)
AcTileKernel *const ac_dense_kernels[AC_TILE_ROWS][AC_PANEL_VECTORS] = {SHORT_SHAPES(NAME_DENSE)};
HEIGHTS(DEFINE_STRIDED, AC_PANEL_VECTORS)
AcTileKernel *const ac_strided_kernels[AC_TILE_ROWS] = {HEIGHTS(NAME_STRIDED, )};
#endif

// What the ends of a product need of the tile that one panel of a span makes.
INLINE AcTile tile_of_panel(const AcTile *span, int64_t panel) {
  int64_t column = panel * AC_PANEL;
  return (AcTile){.bias = ac_optional(span->bias, column),
                  .addend = ac_optional(span->addend, column),
                  .addend_stride = span->addend_stride,
                  .c = span->c + column,
                  .c_stride = span->c_stride,
                  .bounds = span->bounds};
}

// Each of the panels is a tile of its own, and they go through the depth together.
INLINE void run_abreast(const AcTile *tile, int rows, int panels, int64_t first,
                        int64_t panel_floats) {
  Sums sums[MOST_ABREAST];
  UNROLLED for (int i = 0; i < panels; i++) {
    AcTile part = tile_of_panel(tile, first + i);
    start_sums(&part, sums[i], rows, AC_PANEL_VECTORS, AC_PANEL);
  }
  Rows a;
  find_rows(tile, a, rows);
  const AcSegment *end = tile->segments + tile->segment_count;
  for (const AcSegment *segment = tile->segments; segment < end; segment++) {
    const float *b = tile->b + first * panel_floats + segment->b * AC_PANEL;
    for (int64_t k = 0; k < segment->depth; k++, b += AC_PANEL)
      UNROLLED for (int i = 0; i < panels; i++) {
        add_outer_product(sums[i], a, segment->a + k * tile->a_strides.column, b + i * panel_floats,
                          rows, AC_PANEL_VECTORS);
      }
  }
  UNROLLED for (int i = 0; i < panels; i++) {
    AcTile part = tile_of_panel(tile, first + i);
    store_sums(&part, sums[i], rows, AC_PANEL_VECTORS, AC_PANEL);
  }
}

void ac_tile_span(const AcTile *tile, int rows, int64_t panel_floats) {
  int panels = rows == 1 ? MOST_ABREAST : (MOST_ABREAST + 1) / 2;
  for (int first = 0; first < AC_SPAN / AC_PANEL; first += panels) {
    if (rows == 1)
      run_abreast(tile, 1, MOST_ABREAST, first, panel_floats);
    else
      run_abreast(tile, 2, (MOST_ABREAST + 1) / 2, first, panel_floats);
  }
}

// Takes up to a vector each way.
INLINE void transpose_square(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                             int64_t rows, int64_t columns) {
  Vec square[AC_LANES];
  UNROLLED for (int n = 0; n < AC_LANES; n++) {
    KEEP(from);
    square[n] = vec_load_part(from, rows);
    if (n + 1 < columns) from += from_stride;
  }
  vec_transpose(square);
  UNROLLED for (int n = 0; n < AC_LANES; n++) {
    KEEP(to);
    if (n < rows) vec_store_part(to, square[n], columns);
    if (n + 1 < rows) to += to_stride;
  }
}

// to[i][j] = from[j][i]
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
  for (int64_t j = 0; j < columns; j += AC_LANES)
    for (int64_t i = 0; i < rows; i += AC_LANES) {
      // A last square overlaps the one before, where there is one.
      const int64_t top = ac_max(0, ac_min(i, rows - AC_LANES));
      const int64_t left = ac_max(0, ac_min(j, columns - AC_LANES));
      float *corner = to + top * to_stride + left;
      const float *source = from + left * from_stride + top;
      if (rows >= AC_LANES && columns >= AC_LANES)
        transpose_square(corner, to_stride, source, from_stride, AC_LANES, AC_LANES);
      else
        transpose_square(corner, to_stride, source, from_stride, rows, columns);
    }
}

INLINE void copy_line(float *to, int64_t to_step, const float *from, int64_t from_step,
                      int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    to[i * to_step] = from[i * from_step];
    KEEP(i); // vectorising so short a loop only slows it
  }
}

void ac_copy_matrix(float *to, AcStrides to_strides, const float *from, AcStrides from_strides,
                    int64_t rows, int64_t columns) {
  bool worth_transposing = rows * columns >= AC_LANES * AC_LANES / 4;
  if (to_strides.column == 1 && from_strides.column == 1) {
    for (int64_t i = 0; i < rows; i++)
      for (int64_t j = 0; j < columns; j += AC_LANES) {
        Vec v = vec_load_part(from + i * from_strides.row + j, columns - j);
        vec_store_part(to + i * to_strides.row + j, v, columns - j);
      }
  } else if (to_strides.column == 1 && from_strides.row == 1 && worth_transposing) {
    transpose(to, to_strides.row, from, from_strides.column, rows, columns);
  } else if (to_strides.row == 1 && from_strides.column == 1 && worth_transposing) {
    transpose(to, to_strides.column, from, from_strides.row, columns, rows);
  } else if (rows > columns) {
    for (int64_t j = 0; j < columns; j++)
      copy_line(to + j * to_strides.column, to_strides.row, from + j * from_strides.column,
                from_strides.row, rows);
  } else {
    for (int64_t i = 0; i < rows; i++)
      copy_line(to + i * to_strides.row, to_strides.column, from + i * from_strides.row,
                from_strides.column, columns);
  }
}

void ac_copy_padded(float *to, int64_t to_stride, const float *from, AcStrides strides,
                    int64_t rows, int64_t columns) {
  if (columns % AC_LANES)
    for (int64_t i = 0; i < rows; i++)
      vec_store(to + i * to_stride + columns - columns % AC_LANES, (Vec){0});
  ac_copy_matrix(to, (AcStrides){to_stride, 1}, from, strides, rows, columns);
}

void ac_pack_matrix(float *packed, const float *from, AcStrides strides, int64_t rows,
                    int64_t columns) {
  for (int64_t first = 0; first < columns; first += AC_PANEL) {
    int64_t count = ac_min(AC_PANEL, columns - first);
    ac_copy_padded(packed + first * rows, ac_round_up(count, AC_LANES),
                   from + first * strides.column, strides, rows, count);
  }
}
