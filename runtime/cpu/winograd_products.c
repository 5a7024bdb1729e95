// The products of Winograd's convolution, one row of points at a time. The weights of some channels
// are transformed onto the stack, and meet all of a block's patches while they are in the nearest
// cache.
#include "runtime/cpu/points.h"
#include "runtime/cpu/winograd_tiles.h"

// The stack holds all of a row's points for DEPTH channels. Where the tiles evaluate three taps, it
// holds just those, for more.
enum { STAGE_FLOATS = AC_MOST_POINTS * DEPTH * STRIPE, TAPS_DEPTH = 4 * DEPTH };

INLINE bool tiles_evaluate(int64_t taps) { return EVALUATES_TAPS && taps == TILE_TAPS; }

typedef struct {
  Vec scale;
  VecMask zero;
} Coding;

// A row of points has, for each column of taps, the polynomial of `count` taps at `number`.
typedef struct {
  const char *from;
  int64_t down, across, channel; // strides, in bytes
  int count;
  float number;
  int channels, vectors;
  const Coding *coding; // for each vector, if the weights are codes
} TapRows;

// Codes are left to be scaled.
INLINE Vec load_weights(arenac_element_type type, const char *from, int channel,
                        const Coding *coding) {
  if (type == ARENAC_FLOAT32) return vec_load((const float *)from);
  if (type != ARENAC_UINT8) return vec_load_halves(from, type == ARENAC_BFLOAT16);
  VecMask words;
  __builtin_memcpy(&words, from, sizeof words);
  return __builtin_convertvector((words >> channel % 4 * 8 & 255) - coding->zero, Vec);
}

// Into [channels, points, STRIPE]. With as many points as taps, they stay taps.
INLINE void transform_taps(int points, int taps, arenac_element_type type, int count, TapRows rows,
                           float *to) {
  const bool are_codes = type == ARENAC_UINT8;
  const int64_t vector_bytes = are_codes || type == ARENAC_FLOAT32 ? sizeof(Vec) : sizeof(Vec) / 2;
  const char *last_row = rows.from + (count - 1) * rows.down;
  for (int c = 0; c < rows.channels; c++, last_row += rows.channel, to += points * STRIPE) {
    EACH(v, AC_STRIPE_VECTORS) {
      if (v == rows.vectors) break;
      Vec line[AC_MOST_POINTS], results[AC_MOST_POINTS];
      const char *from = last_row + v * vector_bytes - (are_codes ? c % 4 * rows.channel : 0);
      const Coding *coding = rows.coding + v;
      EACH(j, taps) line[j] = load_weights(type, from + j * rows.across, c, coding);
      for (int i = 1; i < count; i++) {
        from -= rows.down;
        KEEP(from);
        EACH(j, taps) {
          line[j] = scaled_sum(rows.number, line[j],
                               load_weights(type, from + j * rows.across, c, coding));
        }
      }
      if (are_codes) EACH(j, taps) line[j] *= coding->scale;
      if (points > taps) polynomial_at_points(points, taps, line, results);
      EACH(j, points)
      vec_store(to + j * STRIPE + v * AC_LANES, points > taps ? results[j] : line[j]);
    }
  }
}

INLINE void transform_typed(int points, int taps, arenac_element_type type, const TapRows *rows,
                            float *to) {
  if (rows->count == 1)
    transform_taps(points, taps, type, 1, *rows, to);
  else if (rows->count == 3 && taps == 3)
    transform_taps(points, taps, type, 3, *rows, to);
  else
    transform_taps(points, taps, type, rows->count, *rows, to);
}

INLINE void transform_weights(int points, int taps, arenac_element_type type, const TapRows *rows,
                              float *to) {
  if (type == ARENAC_FLOAT32)
    transform_typed(points, taps, ARENAC_FLOAT32, rows, to);
  else if (type == ARENAC_FLOAT16)
    transform_typed(points, taps, ARENAC_FLOAT16, rows, to);
  else if (type == ARENAC_UINT8)
    transform_taps(points, taps, ARENAC_UINT8, rows->count, *rows, to);
  else
    transform_taps(points, taps, ARENAC_BFLOAT16, rows->count, *rows, to);
}

INLINE void transform_sums(int points, int taps, const WinogradBlock *block, int row, int vectors,
                           PointSums *sums) {
  const int outputs = points - taps + 1, patches = block->patches;
  float *to = block->outputs + (int64_t)row * patches * outputs * STRIPE;
  for (int patch = 0; patch < patches; patch++, to += outputs * STRIPE) {
    EACH(v, AC_STRIPE_VECTORS) {
      if (v == vectors) break;
      Vec values[AC_MOST_POINTS], results[AC_MOST_POINTS];
      EACH(j, points) values[j] = vec_load(sums[j * patches + patch] + v * AC_LANES);
      interpolate(points, outputs, values, results);
      EACH(j, outputs) vec_store(to + j * STRIPE + v * AC_LANES, results[j]);
    }
  }
}

typedef struct {
  int points, taps;
  void (*transform_weights)(arenac_element_type type, const TapRows *rows, float *to);
  void (*transform_sums)(const WinogradBlock *block, int row, int vectors, PointSums *sums);
} Line;

#define DEFINE_LINE(points, taps)                                                                  \
  static void weights_##points##_##taps(arenac_element_type type, const TapRows *rows,             \
                                        float *to) {                                               \
    transform_weights(tiles_evaluate(taps) ? taps : points, taps, type, rows, to);                 \
  }                                                                                                \
  static void sums_##points##_##taps(const WinogradBlock *block, int row, int vectors,             \
                                     PointSums *sums) {                                            \
    transform_sums(points, taps, block, row, vectors, sums);                                       \
  }
#define NAME_LINE(points, taps) {points, taps, weights_##points##_##taps, sums_##points##_##taps},
AC_WINOGRAD_LINES(DEFINE_LINE)
static const Line lines[] = {AC_WINOGRAD_LINES(NAME_LINE)};

// The first and the last point take one tap as it is, and so does each where there is one for each.
static TapRows taps_of_row(const Side *down, int row, TapRows rows) {
  const bool is_one_tap = down->outputs == 1 || row == 0 || row == down->points - 1;
  rows.count = is_one_tap ? 1 : (int)down->axis.taps;
  if (is_one_tap)
    rows.from += ac_min(row, down->axis.taps - 1) * rows.down;
  else
    rows.number = point_number(down->points, row);
  return rows;
}

// Where the points' weights lie, if `weights` has the taps or the points of the first channel.
static void aim_at(PointRow *row, bool has_taps, const float *weights, int64_t channel_stride,
                   int64_t stride) {
  row->channel_stride = channel_stride;
  row->tap_stride = stride;
  for (int j = 0; j < row->points; j++)
    row->of[j].weights = weights + stride * (!has_taps              ? j
                                             : j == row->points - 1 ? TILE_TAPS - 1
                                                                    : 0);
}

// The points share out the taps, and the cache lines that a stripe has of each channel.
static void share_prefetches(const WinogradJob *job, int row_number, int64_t tap_bytes,
                             PointRow *row) {
  enum { LINE = 64, FRACTION = 16 };
  const unsigned doubles = row->vectors * AC_LANES * weight_bytes(job->how) > LINE;
  const unsigned lines_each =
      (unsigned)(job->down.axis.taps * job->across.axis.taps << FRACTION << doubles) /
          (unsigned)(job->down.points * row->points) +
      1;
  for (int j = 0; j < row->points; j++) {
    const unsigned line = (unsigned)(row_number * row->points + j) * lines_each >> FRACTION;
    row->of[j].ahead = (line >> doubles) * tap_bytes + (line & doubles) * LINE;
  }
}

// Goes through the block's channels, as many at a time as the stage holds.
static void multiply_row(const Line *line, arenac_element_type type, TapRows taps, PointRow row,
                         float *stage) {
  const bool has_taps = tiles_evaluate(line->taps), are_floats = type == ARENAC_FLOAT32;
  const bool lies_ready = has_taps && taps.count == 1 && are_floats;
  const bool is_folded =
      has_taps && taps.count == TILE_TAPS && (are_floats || type == ARENAC_FLOAT16);
  if (lies_ready)
    aim_at(&row, true, (const float *)taps.from, taps.channel / (int64_t)sizeof(float),
           taps.across / (int64_t)sizeof(float));
  else
    aim_at(&row, has_taps, stage, (int64_t)(has_taps ? TILE_TAPS : row.points) * STRIPE, STRIPE);
  row.folding =
      (Folding){NULL, !are_floats, taps.down, taps.across, taps.channel, taps.number, stage};
  const int most = lies_ready ? AC_MOST_CHUNK : has_taps ? TAPS_DEPTH : DEPTH;
  for (int left = taps.channels; left > 0; left -= most, row.adds = true) {
    row.channels = taps.channels = (int)ac_min(most, left);
    if (is_folded)
      row.folding.taps = taps.from;
    else if (!lies_ready)
      line->transform_weights(type, &taps, stage);
    ac_multiply_point_row(&row);
    taps.from += most * taps.channel;
    row.inputs += (int64_t)most * row.patches;
    row.ahead += (uintptr_t)most * row.ahead_step;
  }
}

static void read_coding(const WinogradBlock *block, Stripe stripe, Coding *out) {
  const WinogradJob *job = block->job;
  const int64_t first = block->group * ac_round_up(job->how->conv.filters, AC_LANES) + stripe.first;
  for (int64_t i = first; i < first + stripe.count; i += AC_LANES)
    *out++ =
        (Coding){vec_load(job->scales + i), job->zeros ? vec_load_bytes(job->zeros + i, AC_LANES)
                                                       : (VecMask){0} + job->how->zero};
}

void ac_winograd_multiply(const WinogradBlock *block, Stripe stripe, const char *ahead) {
  _Alignas(64) float stage[STAGE_FLOATS];
  _Alignas(64) PointSums sums[AC_MOST_SUMS];
  const WinogradJob *job = block->job;
  const AcWinograd *how = job->how;
  const Side *down = &job->down, *across = &job->across;
  const Line *line = lines;
  while (line->points != across->points || line->taps != across->axis.taps) line++;
  const int64_t channel_bytes = panel_width(&how->conv, stripe.first) * weight_bytes(how);
  const int64_t tap_bytes = how->conv.channels * channel_bytes;
  Coding coding[AC_STRIPE_VECTORS];
  if (job->scales) read_coding(block, stripe, coding);
  const TapRows all = {weights_at(job, block->group, block->first_channel, stripe.first),
                       down->weight * tap_bytes,
                       across->weight * tap_bytes,
                       channel_bytes,
                       .channels = block->channels,
                       .vectors = (stripe.count + AC_LANES - 1) / AC_LANES,
                       .coding = coding};
  PointRow row = {.points = across->points,
                  .patches = block->patches,
                  .vectors = all.vectors,
                  .inputs = block->inputs,
                  .point_stride = (int64_t)block->depths * block->patches * DEPTH,
                  .sums = sums,
                  .ahead = (uintptr_t)ahead,
                  .ahead_step = (uintptr_t)channel_bytes};
  for (int j = 0; tiles_evaluate(line->taps) && j < row.points - 1; j++)
    row.of[j].number = point_number(row.points, j);
  for (int i = 0; i < down->points; i++, row.inputs += row.points * row.point_stride) {
    share_prefetches(job, i, tap_bytes, &row);
    multiply_row(line, how->weight_type, taps_of_row(down, i, all), row, stage);
    line->transform_sums(block, i, row.vectors, sums);
  }
}
