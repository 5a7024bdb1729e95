// The products of Winograd's convolution, one row of points at a time. The weights of a few
// channels are transformed onto the stack, and meet all of a block's patches while they are in the
// nearest cache.
#include "runtime/cpu/points.h"
#include "runtime/cpu/winograd_block.h"

// The extra row keeps the points out of each other's cache sets.
typedef float PointWeights[DEPTH + 1][STRIPE];
typedef float PointSums[STRIPE];

// A row of points has, for each column of taps, the polynomial of `count` taps at `number`.
typedef struct {
  const char *from;
  int64_t down, across, channel; // strides, in bytes
  int count;
  float number;
  int channels, vectors;
} TapRows;

INLINE Vec load_weights(arenac_element_type type, const char *from) {
  return type == ARENAC_FLOAT32 ? vec_load((const float *)from)
                                : vec_load_halves(from, type == ARENAC_BFLOAT16);
}

INLINE void transform_taps(int points, int taps, arenac_element_type type, int count, TapRows rows,
                           PointWeights *to) {
  const int64_t vector_bytes =
      AC_LANES * (int64_t)(type == ARENAC_FLOAT32 ? sizeof(float) : sizeof(uint16_t));
  const char *last_row = rows.from + (count - 1) * rows.down;
  for (int c = 0; c < rows.channels; c++, last_row += rows.channel) EACH(v, AC_STRIPE_VECTORS) {
      if (v == rows.vectors) break;
      Vec line[AC_MOST_POINTS], results[AC_MOST_POINTS];
      const char *from = last_row + v * vector_bytes;
      EACH(j, taps) line[j] = load_weights(type, from + j * rows.across);
      for (int i = 1; i < count; i++) {
        from -= rows.down;
        KEEP(from);
        EACH(j, taps)
        line[j] = scaled_sum(rows.number, line[j], load_weights(type, from + j * rows.across));
      }
      polynomial_at_points(points, taps, line, results);
      EACH(j, points) vec_store(to[j][c] + v * AC_LANES, results[j]);
    }
}

INLINE void transform_typed(int points, int taps, arenac_element_type type, const TapRows *rows,
                            PointWeights *to) {
  if (rows->count == 1)
    transform_taps(points, taps, type, 1, *rows, to);
  else if (rows->count == 3 && taps == 3)
    transform_taps(points, taps, type, 3, *rows, to);
  else
    transform_taps(points, taps, type, rows->count, *rows, to);
}

INLINE void transform_weights(int points, int taps, arenac_element_type type, const TapRows *rows,
                              PointWeights *to) {
  if (type == ARENAC_FLOAT32)
    transform_typed(points, taps, ARENAC_FLOAT32, rows, to);
  else if (type == ARENAC_FLOAT16)
    transform_typed(points, taps, ARENAC_FLOAT16, rows, to);
  else
    transform_taps(points, taps, ARENAC_BFLOAT16, rows->count, *rows, to);
}

INLINE void transform_sums(int points, int taps, const WinogradBlock *block, int row, int vectors,
                           PointSums *sums) {
  const int outputs = points - taps + 1, patches = block->patches;
  const int64_t stride = (int64_t)block->job->down.points * STRIPE;
  float *to = block->outputs + (int64_t)row * STRIPE;
  for (int patch = 0; patch < patches; patch++, to += outputs * stride) EACH(v, AC_STRIPE_VECTORS) {
      if (v == vectors) break;
      Vec values[AC_MOST_POINTS], results[AC_MOST_POINTS];
      EACH(j, points) values[j] = vec_load(sums[j * patches + patch] + v * AC_LANES);
      interpolate(points, outputs, values, results);
      EACH(j, outputs) vec_store(to + j * stride + v * AC_LANES, results[j]);
    }
}

typedef struct {
  int points, taps;
  void (*transform_weights)(arenac_element_type type, const TapRows *rows, PointWeights *to);
  void (*transform_sums)(const WinogradBlock *block, int row, int vectors, PointSums *sums);
} Line;

#define DEFINE_LINE(points, taps)                                                                  \
  static void weights_##points##_##taps(arenac_element_type type, const TapRows *rows,             \
                                        PointWeights *to) {                                        \
    transform_weights(points, taps, type, rows, to);                                               \
  }                                                                                                \
  static void sums_##points##_##taps(const WinogradBlock *block, int row, int vectors,             \
                                     PointSums *sums) {                                            \
    transform_sums(points, taps, block, row, vectors, sums);                                       \
  }
#define NAME_LINE(points, taps) {points, taps, weights_##points##_##taps, sums_##points##_##taps},
AC_WINOGRAD_LINES(DEFINE_LINE)
static const Line lines[] = {AC_WINOGRAD_LINES(NAME_LINE)};

// Some patches of each point of a row.
typedef struct {
  const float *inputs;
  PointWeights *weights;
  PointSums *sums;
  int points, patches, channels;
  bool adds; // to the sums of earlier channels
  // Each point asks for the weights of one tap that the next stripe will want of these channels.
  uintptr_t ahead, ahead_step;
  const int64_t *ahead_taps;
} Tile;

enum { TALLEST = AC_LANES == 16 ? 14 : 6, UNROLL = AC_LANES == 16 ? 2 : 4 };

INLINE void add_channel(int rows, int vectors, Vec (*sums)[AC_STRIPE_VECTORS], const float *inputs,
                        const float *weights) {
  Vec row[AC_STRIPE_VECTORS];
  EACH(v, vectors) {
    row[v] = vec_load(weights + v * AC_LANES);
    KEEP_VEC(row[v]);
  }
  EACH(r, rows) {
    const Vec element = vec_splat(inputs[r * DEPTH]);
    EACH(v, vectors) sums[r][v] = vec_fma_in_place(element, row[v], sums[r][v]);
  }
}

INLINE void multiply_tile(int rows, int vectors, const Tile *tile) {
  const int64_t patches = tile->patches;
  const uintptr_t ahead_step = tile->ahead_step;
  for (int point = 0; point < tile->points; point++) {
    Vec sums[TALLEST][AC_STRIPE_VECTORS];
    PointSums *held = tile->sums + point * patches;
    if (tile->adds)
      EACH(r, rows) EACH(v, vectors) sums[r][v] = vec_load(held[r] + v * AC_LANES);
    else
      EACH(r, rows) EACH(v, vectors) sums[r][v] = (Vec){0};
    const float *inputs = tile->inputs + point * patches * DEPTH, *end = inputs + tile->channels;
    const float *weights = tile->weights[point][0];
    uintptr_t ahead = tile->ahead + (uintptr_t)tile->ahead_taps[point];
    for (const float *stop = inputs + (tile->channels & -UNROLL); inputs != stop;
         inputs += UNROLL) {
      KEEP(inputs);
      EACH(i, UNROLL) {
        add_channel(rows, vectors, sums, inputs + i, weights);
        weights += STRIPE;
        __builtin_prefetch((const void *)ahead, 0, 2);
        if (vectors * AC_LANES > 16) __builtin_prefetch((const void *)(ahead + 64), 0, 2);
        ahead += ahead_step;
      }
    }
    for (; inputs != end; weights += STRIPE) {
      KEEP(inputs);
      add_channel(rows, vectors, sums, inputs++, weights);
    }
    EACH(r, rows) EACH(v, vectors) vec_store(held[r] + v * AC_LANES, sums[r][v]);
  }
}

#define SHORT(X, vectors)                                                                          \
  X(1, vectors) X(2, vectors) X(3, vectors) X(4, vectors) X(5, vectors) X(6, vectors)
#if AC_LANES == 16
#define HEIGHTS(X, vectors)                                                                        \
  SHORT(X, vectors)                                                                                \
  X(7, vectors) X(8, vectors) X(9, vectors) X(10, vectors) X(11, vectors) X(12, vectors)           \
      X(13, vectors) X(14, vectors)
#else
#define HEIGHTS SHORT
#endif
#define DEFINE_TILE(rows, vectors)                                                                 \
  static void tile_##rows##x##vectors(const Tile *tile) { multiply_tile(rows, vectors, tile); }
#define NAME_TILE(rows, vectors) tile_##rows##x##vectors,
HEIGHTS(DEFINE_TILE, 1)
HEIGHTS(DEFINE_TILE, 2)
static void (*const tiles[AC_STRIPE_VECTORS][TALLEST])(const Tile *tile) = {
    {HEIGHTS(NAME_TILE, 1)}, {HEIGHTS(NAME_TILE, 2)}};

static void multiply_patches(Tile tile, int vectors) {
  for (unsigned left = (unsigned)tile.patches, rows; left; left -= rows) {
    const unsigned count = (left + TALLEST - 1) / TALLEST;
    rows = (left + count - 1) / count;
    tiles[vectors - 1][rows - 1](&tile);
    tile.inputs += (size_t)rows * DEPTH;
    tile.sums += rows;
  }
}

// The first and the last point take one tap as it is, and so does each where there is one for each.
static void choose_taps(const Side *down, int row, TapRows *rows) {
  const bool is_one_tap = down->outputs == 1 || row == 0 || row == down->points - 1;
  rows->count = is_one_tap ? 1 : (int)down->axis.taps;
  if (is_one_tap)
    rows->from += ac_min(row, down->axis.taps - 1) * rows->down;
  else
    rows->number = point_number(down->points, row);
}

void ac_winograd_multiply(const WinogradBlock *block, Stripe stripe, const char *ahead) {
  _Alignas(64) PointWeights weights[AC_MOST_POINTS];
  _Alignas(64) PointSums sums[AC_MOST_POINTS * AC_MOST_PATCHES];
  const WinogradJob *job = block->job;
  const AcWinograd *how = job->how;
  const Side *down = &job->down, *across = &job->across;
  const Line *line = lines;
  while (line->points != across->points || line->taps != across->axis.taps) line++;

  const int64_t channel_bytes = panel_width(&how->conv, stripe.first) * weight_bytes(how),
                tap_bytes = how->conv.channels * channel_bytes;
  const int vectors = (stripe.count + AC_LANES - 1) / AC_LANES;
  const unsigned tap_share = (unsigned)(down->axis.taps * across->axis.taps << 16) /
                                 (unsigned)(down->points * across->points) +
                             1;
  int64_t ahead_taps[AC_MOST_POINTS];
  Tile tile = {block->inputs,           weights,        sums,
               across->points,          block->patches, .ahead_step = (uintptr_t)channel_bytes,
               .ahead_taps = ahead_taps};
  for (int row = 0; row < down->points; row++) {
    TapRows rows = {weights_at(job, block->group, block->first_channel, stripe.first),
                    down->weight * tap_bytes, across->weight * tap_bytes, channel_bytes,
                    .vectors = vectors};
    choose_taps(down, row, &rows);
    for (int j = 0; j < across->points; j++)
      ahead_taps[j] = ((unsigned)(row * across->points + j) * tap_share >> 16) * tap_bytes;
    for (int c = 0; c < block->channels; c += DEPTH) {
      tile.channels = rows.channels = (int)ac_min(DEPTH, block->channels - c);
      tile.adds = c > 0;
      tile.ahead = (uintptr_t)ahead + (uintptr_t)(c * channel_bytes);
      line->transform_weights(how->weight_type, &rows, weights);
      multiply_patches(tile, vectors);
      rows.from += DEPTH * channel_bytes;
      tile.inputs += (int64_t)across->points * block->patches * DEPTH;
    }
    line->transform_sums(block, row, vectors, sums);
  }
}
