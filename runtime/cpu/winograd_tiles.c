#include "runtime/cpu/winograd_tiles.h"

#include "runtime/cpu/points.h"

enum { UNROLL = 4 };

typedef Vec Sums[TALLEST][AC_STRIPE_VECTORS];

// Where a point's weights come from.
typedef enum { READY, EVALUATED, FOLDED, FOLDED_HALVES } Source;

typedef struct {
  const char *weights;
  const float *number;
  int64_t channel_bytes, tap_bytes;
  // An outer point keeps the column of taps that it folds, and folds one vector of the middle one.
  int64_t middle_bytes, middle_kept;
  float *kept;
  uintptr_t ahead, ahead_step;
} Cursor;

INLINE int64_t vector_bytes(Source source) {
  return source == FOLDED_HALVES ? sizeof(Vec) / 2 : sizeof(Vec);
}

INLINE Vec load_tap(Source source, const char *from) {
  return source == FOLDED_HALVES ? vec_load_halves(from, false) : vec_load((const float *)from);
}

INLINE Vec polynomial(Source source, const char *taps, int64_t stride, Vec number) {
  const Vec upper =
      vec_fma(load_tap(source, taps + 2 * stride), number, load_tap(source, taps + stride));
  return vec_fma(upper, number, load_tap(source, taps));
}

INLINE void add_channel(int rows, int vectors, Source source, Sums sums, const float *inputs,
                        Cursor *at) {
  Vec weights[AC_STRIPE_VECTORS], number;
  KEEP(at->weights);
  if (source != READY) {
    KEEP(at->number); // there is no register to hold it in
    number = vec_splat(*at->number);
  }
  if (source >= FOLDED)
    vec_store(at->kept + at->middle_kept,
              polynomial(source, at->weights + at->middle_bytes, at->tap_bytes, number));
  EACH(v, vectors) {
    const char *from = at->weights + v * vector_bytes(source);
    weights[v] =
        source == READY ? load_tap(source, from) : polynomial(source, from, at->tap_bytes, number);
    KEEP_VEC(weights[v]);
    if (source >= FOLDED) vec_store(at->kept + v * AC_LANES, weights[v]);
  }
  EACH(r, rows) {
    const Vec element = vec_splat(inputs[r * DEPTH]);
    EACH(v, vectors) sums[r][v] = vec_fma_in_place(element, weights[v], sums[r][v]);
  }
  at->weights += at->channel_bytes;
  if (source >= FOLDED) at->kept += TILE_TAPS * STRIPE;
}

INLINE void prefetch_ahead(Cursor *at) {
  __builtin_prefetch((const void *)at->ahead, 0, 2);
  at->ahead += at->ahead_step;
}

INLINE void add_channels(int rows, int vectors, Source source, Sums sums, const PointRow *row,
                         const float *first, Cursor at) {
  const int64_t depth_stride = (int64_t)row->patches * DEPTH;
  for (int left = row->channels; left > 0; left -= DEPTH, first += depth_stride) {
    const float *inputs = first, *end = first + ac_min(left, DEPTH);
#if AC_LANES < 16 // a short tile's counting would be a fifth of its instructions
    for (const float *stop = first + ((end - first) & -UNROLL); inputs != stop; inputs += UNROLL) {
      KEEP(inputs);
      EACH(i, UNROLL) {
        add_channel(rows, vectors, source, sums, inputs + i, &at);
        prefetch_ahead(&at);
      }
    }
#endif
    for (; inputs != end; inputs++) {
      KEEP(inputs);
      add_channel(rows, vectors, source, sums, inputs, &at);
      prefetch_ahead(&at);
    }
  }
}

INLINE void fold_channels(int rows, int vectors, Source source, Sums sums, const PointRow *row,
                          int64_t point, const float *inputs, Cursor at) {
  const Folding *f = &row->folding;
  const int64_t column = point ? TILE_TAPS - 1 : 0, vector = point ? vectors - 1 : 0;
  add_channels(rows, vectors, source, sums, row, inputs,
               (Cursor){f->taps + column * f->across, &f->number, f->channel, f->down,
                        (1 - column) * f->across + vector * vector_bytes(source),
                        (1 - column) * STRIPE + vector * AC_LANES, f->to + column * STRIPE,
                        at.ahead, at.ahead_step});
}

// The outer points go first.
INLINE void multiply_tile(int rows, int vectors, const PointRow *row, int64_t patch) {
  for (int64_t turn = 0; turn < row->points; turn++) {
    const int64_t point = (turn ? turn : row->points) - 1;
    Sums sums;
    PointSums *held = row->sums + point * row->patches + patch;
    if (row->adds)
      EACH(r, rows) EACH(v, vectors) sums[r][v] = vec_load(held[r] + v * AC_LANES);
    else
      EACH(r, rows) EACH(v, vectors) sums[r][v] = (Vec){0};
    const PointWeights *of = &row->of[point];
    const float *inputs = row->inputs + point * row->point_stride + patch * DEPTH;
    const Cursor at = {(const char *)of->weights,
                       &of->number,
                       row->channel_stride * (int64_t)sizeof(float),
                       row->tap_stride * (int64_t)sizeof(float),
                       .ahead = row->ahead + (uintptr_t)of->ahead,
                       .ahead_step = row->ahead_step};
    if (EVALUATES_TAPS && of->number != 0)
      add_channels(rows, vectors, EVALUATED, sums, row, inputs, at);
    else if (!EVALUATES_TAPS || !row->folding.taps || patch > 0)
      add_channels(rows, vectors, READY, sums, row, inputs, at);
    else if (row->folding.are_halves)
      fold_channels(rows, vectors, FOLDED_HALVES, sums, row, point, inputs, at);
    else
      fold_channels(rows, vectors, FOLDED, sums, row, point, inputs, at);
    EACH(r, rows) EACH(v, vectors) vec_store(held[r] + v * AC_LANES, sums[r][v]);
  }
}

// clang-format off
#define SHORT(X, n) X(1, n) X(2, n) X(3, n) X(4, n) X(5, n) X(6, n)
#if AC_LANES == 16
#define HEIGHTS(X, n) SHORT(X, n) X(7, n) X(8, n) X(9, n) X(10, n) X(11, n) X(12, n) X(13, n) X(14, n)
#else
#define HEIGHTS SHORT
#endif
// clang-format on
#define DEFINE_TILE(rows, vectors)                                                                 \
  static void tile_##rows##x##vectors(const PointRow *row, int64_t patch) {                        \
    multiply_tile(rows, vectors, row, patch);                                                      \
  }
#define NAME_TILE(rows, vectors) tile_##rows##x##vectors,
HEIGHTS(DEFINE_TILE, 1)
HEIGHTS(DEFINE_TILE, 2)
static void (*const tiles[AC_STRIPE_VECTORS][TALLEST])(const PointRow *row, int64_t patch) = {
    {HEIGHTS(NAME_TILE, 1)}, {HEIGHTS(NAME_TILE, 2)}};

void ac_multiply_point_row(const PointRow *row) {
  for (unsigned left = (unsigned)row->patches, rows; left; left -= rows) {
    const unsigned count = (left + TALLEST - 1) / TALLEST;
    rows = (left + count - 1) / count;
    tiles[row->vectors - 1][rows - 1](row, row->patches - (int64_t)left);
  }
}
