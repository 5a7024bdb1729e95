// Along a row, neighbouring outputs share most of their inputs. With the taps and the stride known,
// a tile of outputs loads each input once, and only its outermost can lie in the padding. The
// window walker sees only the Y axis, and hands over bands of whole rows.
#include "runtime/cpu/sliding.h"

#include "runtime/cpu/vector.h"

// A tile has the width that wastes less of a row, and two rows where there are the registers.
// The narrowest vectors have one width, for the sake of flash.
enum { NARROW = 7, WIDE = AC_LANES > 4 ? 8 : NARROW, MOST_ROWS = AC_LANES == 16 ? 2 : 1 };
// It goes down a few rows with a few channels, which keeps what they share in the nearest cache.
// An image that comes from further than the second level is better read along its rows.
enum { BAND_ROWS = 8, FAR_BAND_ROWS = 2, FAR_FLOATS = 192 * 1024, CHUNK_CHANNELS = 128 };

typedef struct {
  AcSliding job;
  int64_t first_column, end_column;
} Share;

typedef struct {
  const AcSliding *job;
  int64_t y_taps, first_tap, filter_taps;
  int64_t row_step,
      tap_step; // from one of the taps along Y to the next, in the input and the weights
  int64_t first_channel, end_channel;
  int64_t input, output, residual; // offsets; the input's may be in the padding
  uint32_t present, wanted;        // a bit for each input that is not, and each output to store
  AcBounds bounds;
} Tile;

typedef struct {
  int taps, stride, pixels, rows;
} Form;

typedef Vec Sums[MOST_ROWS][WIDE];

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

// With the widest vectors, a mask costs less than a test.
INLINE Vec load_lanes(const float *from, int lanes) {
  return AC_LANES == 16 ? vec_load_few(from, lanes) : vec_load_part(from, lanes);
}

INLINE void store_lanes(float *to, Vec v, int lanes) {
  if (AC_LANES == 16)
    vec_store_few(to, v, lanes);
  else
    vec_store_part(to, v, lanes);
}

// Adds a row of the input to the tile's rows from `first` to `last`. `weights` are the upper row's.
INLINE void add_row(Form f, int first, int last, const Tile *tile, uintptr_t x,
                    const float *weights, int lanes, Sums sums) {
  const uintptr_t step = (uintptr_t)tile->job->conv->window.input.x * sizeof(float);
  const int inputs = (f.pixels - 1) * f.stride + f.taps;
  uint32_t present = tile->present;
  KEEP(present);
  Vec w[MOST_ROWS][AC_MOST_SLIDING_TAPS];
  EACH(r, f.rows) EACH(t, f.taps) {
    if (r < first || r > last) continue;
    w[r][t] = vec_load(weights + (t - r * f.stride * f.taps) * AC_LANES);
    KEEP_VEC(w[r][t]);
  }
  EACH(i, inputs) {
    if (i) x += step;
    KEEP(x);
    if ((i < f.taps / 2 || i >= inputs - f.taps / 2) && __builtin_expect(!(present & 1u << i), 0))
      continue;
    Vec v = load_lanes((const float *)x, lanes);
    KEEP_VEC(v);
    EACH(r, f.rows) EACH(t, f.taps) {
      const int p = (i - t) / f.stride;
      if (r >= first && r <= last && i >= t && (i - t) % f.stride == 0 && p < f.pixels)
        sums[r][p] = vec_fma_in_place(v, w[r][t], sums[r][p]);
    }
  }
}

// The lower of two rows starts and ends a stride later.
INLINE void add_rows(Form f, const Tile *tile, int64_t channel, int lanes, Sums sums) {
  uintptr_t x = (uintptr_t)tile->job->x + (uintptr_t)(tile->input + channel) * sizeof(float);
  const uintptr_t row_step = (uintptr_t)tile->row_step * sizeof(float);
  const float *weights = tile->job->weights + channel * tile->filter_taps + tile->first_tap;
  const int64_t alone = f.rows > 1 ? f.stride : tile->y_taps, tap_step = tile->tap_step;
  for (int64_t y = 0; y < alone; y++, x += row_step, weights += tap_step)
    add_row(f, 0, 0, tile, x, weights, lanes, sums);
  if (f.rows == 1) return;
  for (int64_t y = alone; y < tile->y_taps; y++, x += row_step, weights += tap_step)
    add_row(f, 0, 1, tile, x, weights, lanes, sums);
  for (int64_t y = 0; y < alone; y++, x += row_step, weights += tap_step)
    add_row(f, 1, 1, tile, x, weights, lanes, sums);
}

INLINE void store_row(int pixels, const Tile *tile, int row, int64_t channel, int lanes,
                      Vec *sums) {
  const AcSliding *job = tile->job;
  const AcWindow *w = &job->conv->window;
  const Vec low = vec_splat(tile->bounds.low), high = vec_splat(tile->bounds.high);
  const int64_t y_step = w->output.x;
  uint32_t wanted = tile->wanted;
  KEEP(wanted);
  if (__builtin_expect(job->residual != NULL, 0)) {
    const float *residual = job->residual + tile->residual + row * w->residual.y + channel;
    EACH(p, pixels) {
      if (p) residual += w->residual.x;
      KEEP(residual);
      if (wanted & 1u << p) sums[p] += load_lanes(residual, lanes);
    }
  }
  float *y = job->y + tile->output + row * w->output.y + channel;
  EACH(p, pixels) {
    if (p) y += y_step;
    KEEP(y);
    if (__builtin_expect(wanted & 1u << p, 1)) store_lanes(y, vec_clamp(sums[p], low, high), lanes);
  }
}

INLINE void do_vector(Form f, const Tile *tile, int64_t channel, int lanes) {
  const Vec bias = tile->job->bias ? load_lanes(tile->job->bias + channel, lanes) : (Vec){0};
  Sums sums;
  EACH(r, f.rows) EACH(p, f.pixels) sums[r][p] = bias;
  add_rows(f, tile, channel, lanes, sums);
  EACH(r, f.rows) store_row(f.pixels, tile, r, channel, lanes, sums[r]);
}

INLINE void do_channels(Form f, const Tile *tile) {
  int64_t channel = tile->first_channel;
  for (; AC_LANES < 16 && channel + AC_LANES <= tile->end_channel; channel += AC_LANES)
    do_vector(f, tile, channel, AC_LANES);
  for (; channel < tile->end_channel; channel += AC_LANES)
    do_vector(f, tile, channel,
              (int)ac_min(tile->end_channel - channel, AC_LANES - (AC_LANES < 16)));
}

typedef void Kernel(const Tile *tile);
typedef struct {
  int taps, stride;
  Kernel *of[WIDE - NARROW + 1][MOST_ROWS];
} Kernels;

#define SHAPES(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define NAME(taps, stride, pixels, rows) slide_##taps##_by_##stride##_##pixels##x##rows
#define DEFINE(taps, stride, pixels, rows)                                                         \
  static void NAME(taps, stride, pixels, rows)(const Tile *tile) {                                 \
    do_channels((Form){taps, stride, pixels, rows}, tile);                                         \
  }
#if AC_LANES == 16
#define DEFINE_ROWS(...) DEFINE(__VA_ARGS__, 1) DEFINE(__VA_ARGS__, 2)
#define NAME_ROWS(...)                                                                             \
  { NAME(__VA_ARGS__, 1), NAME(__VA_ARGS__, 2) }
#else
#define DEFINE_ROWS(...) DEFINE(__VA_ARGS__, 1)
#define NAME_ROWS(...)                                                                             \
  { NAME(__VA_ARGS__, 1) }
#endif
#if AC_LANES > 4
#define DEFINE_SHAPE(taps, stride) DEFINE_ROWS(taps, stride, 7) DEFINE_ROWS(taps, stride, 8)
#define NAME_SHAPE(taps, stride)                                                                   \
  {taps, stride, {NAME_ROWS(taps, stride, 7), NAME_ROWS(taps, stride, 8)}},
#else
#define DEFINE_SHAPE(taps, stride) DEFINE_ROWS(taps, stride, 7)
#define NAME_SHAPE(taps, stride) {taps, stride, {NAME_ROWS(taps, stride, 7)}},
#endif
SHAPES(DEFINE_SHAPE)
static const Kernels all_kernels[] = {SHAPES(NAME_SHAPE)};

static const Kernels *kernels_for(const AcAxis *x) {
  for (size_t i = 0; i < sizeof all_kernels / sizeof all_kernels[0]; i++)
    if (all_kernels[i].taps == x->taps && all_kernels[i].stride == x->stride)
      return &all_kernels[i];
  return NULL;
}

bool ac_can_slide(const AcWindow *w) {
  const AcAxis *x = &w->x;
  const int64_t overhang = (x->output - 1) * x->stride + x->taps - x->pad - x->input;
  return x->output >= NARROW && !w->z.taps && x->dilation == 1 && x->spread == 1 &&
         ac_max(x->pad, overhang) <= x->taps / 2 && kernels_for(x);
}

static uint32_t bits_between(int64_t first, int64_t end) {
  return ~0u << ac_clamp_i64(first, 0, 31) & ~(~0u << ac_clamp_i64(end, 0, 31));
}

// A tile that would overrun the image starts earlier.
static void slide_down(Tile *tile, Kernel *const *kernels, int pixels, const AcStrip *rows,
                       int64_t top, int64_t end, int64_t first_column, int64_t end_column) {
  const AcDepthwise *conv = tile->job->conv;
  const AcWindow *w = &conv->window;
  const int64_t column = ac_min(first_column, w->x.output - pixels),
                left = column * w->x.stride - w->x.pad;
  const bool pairs = MOST_ROWS > 1 && w->y.stride == w->x.stride && w->y.dilation == 1 &&
                     w->y.spread == 1 && tile->y_taps >= w->y.stride;
  tile->present = bits_between(-left, w->x.input - left);
  tile->wanted = bits_between(first_column - column, end_column - column);
  for (int64_t row = top, count; row < end; row += count) {
    count = pairs && row + 1 < end ? MOST_ROWS : 1;
    tile->input = rows->input.offset + row * rows->input.stride + left * w->input.x;
    tile->output = rows->output.offset + row * rows->output.stride + column * w->output.x;
    tile->residual = rows->residual.offset + row * rows->residual.stride + column * w->residual.x;
    kernels[count - 1](tile);
    float *y =
        tile->job->y + tile->output + (first_column - column) * w->output.x + tile->first_channel;
    for (int64_t i = 0; i < count && !ac_is_only_bounds(conv->activation); i++)
      ac_activate(conv->activation, y + i * w->output.y, w->output.x, end_column - first_column,
                  tile->end_channel - tile->first_channel);
  }
}

static void do_rows(void *visitor, const AcStrip *rows) {
  const Share *share = visitor;
  const AcSliding *job = &share->job;
  const AcWindow *w = &job->conv->window;
  const AcTaps *taps = &rows->taps;
  const int64_t columns = share->end_column - share->first_column;
  const int pixels = ac_round_up(columns, WIDE) <= ac_round_up(columns, NARROW) ? WIDE : NARROW;
  Kernel *const *kernels = kernels_for(&w->x)->of[pixels - NARROW];
  Tile tile = {job,
               taps->count[AC_Y],
               taps->first * w->x.taps * AC_LANES,
               job->shares_weights ? 0 : ac_window_taps(w),
               taps->input_step[AC_Y],
               taps->number_step[AC_Y] * w->x.taps * AC_LANES,
               .bounds = ac_bounds_of(job->conv->activation)};
  int64_t chunk =
      ac_round_up(ac_even_piece(job->end_channel - job->first_channel, CHUNK_CHANNELS), AC_LANES);
  const int64_t band = rows->pixels * rows->input.stride > FAR_FLOATS ? FAR_BAND_ROWS : BAND_ROWS;
  for (int64_t top = 0; top < rows->pixels; top += band)
    for (int64_t column = share->first_column; column < share->end_column; column += pixels)
      for (tile.first_channel = job->first_channel; tile.first_channel < job->end_channel;
           tile.first_channel += chunk) {
        tile.end_channel = ac_min(tile.first_channel + chunk, job->end_channel);
        slide_down(&tile, kernels, pixels, rows, top, ac_min(top + band, rows->pixels), column,
                   ac_min(column + pixels, share->end_column));
      }
}

void ac_slide(AcSliding job, int64_t first_line, int64_t end_line) {
  AcWindow without_x = job.conv->window;
  without_x.x = (AcAxis){0};
  if (ac_window_lines_are_columns(&job.conv->window))
    ac_window_walk(&without_x, 0, ac_window_lines(&without_x), do_rows,
                   &(Share){job, first_line, end_line});
  else
    ac_window_walk(&without_x, first_line, end_line, do_rows,
                   &(Share){job, 0, job.conv->window.x.output});
}
