// Along a row, neighbouring outputs share most of their inputs. With the taps and the stride known,
// a tile of outputs loads each input once, and skips those in the padding. The window walker sees
// only the Y axis, and hands over bands of whole rows.
#include "runtime/cpu/sliding.h"

#include "runtime/cpu/vector.h"

// A tile goes down a few rows with a few channels, which keeps what they share in the nearest
// cache.
enum { TILE_PIXELS = 8, BAND_ROWS = 8, CHUNK_CHANNELS = 128, MOST_TAPS = 7 };

typedef struct {
  AcSliding job;
  int64_t first_column, end_column;
} Share;

typedef struct {
  const AcSliding *job;
  const AcTaps *taps; // along Y
  int64_t filter_taps;
  int64_t first_channel, end_channel;
  int64_t input, output, residual; // offsets; the input's may be in the padding
  uint32_t present;                // a bit for each input that is not
  int pixels;
  AcBounds bounds;
} Tile;

#define EACH_PIXEL(p) UNROLLED for (int p = 0; p < TILE_PIXELS; p++)

INLINE void add_row(int taps, int stride, const Tile *tile, int64_t input, const float *weights,
                    int lanes, Vec *sums) {
  uintptr_t x = (uintptr_t)tile->job->x + (uintptr_t)input * sizeof(float);
  uintptr_t step = (uintptr_t)tile->job->conv->window.input.x * sizeof(float);
  int64_t rows_ahead = tile->job->conv->window.input.y * 2 * stride;
  uint32_t present = tile->present;
  KEEP(present);
  Vec w[MOST_TAPS];
  UNROLLED for (int t = 0; t < taps; t++) {
    w[t] = vec_load(weights + t * AC_LANES);
    KEEP_VEC(w[t]);
  }
  UNROLLED for (int i = 0; i < (TILE_PIXELS - 1) * stride + taps; i++, x += step) {
    KEEP(x);
    if (__builtin_expect(!(present & 1u << i), 0)) continue;
    Vec v = vec_load_part((const float *)x, lanes);
    KEEP_VEC(v);
    if (i >= taps - stride) prefetch_at((const float *)x, rows_ahead);
    UNROLLED for (int t = 0; t < taps; t++) {
      int p = (i - t) / stride;
      if (i >= t && (i - t) % stride == 0 && p < TILE_PIXELS) sums[p] = vec_fma(v, w[t], sums[p]);
    }
  }
}

INLINE void do_vector(int taps, int stride, const Tile *tile, int64_t channel, int lanes) {
  const AcSliding *job = tile->job;
  const AcWindow *window = &job->conv->window;
  Vec sums[TILE_PIXELS], bias = job->bias ? vec_load_part(job->bias + channel, lanes) : (Vec){0};
  EACH_PIXEL(p) sums[p] = bias;
  const float *weights = job->weights + channel * tile->filter_taps;
  for (int64_t y = 0; y < tile->taps->count[AC_Y]; y++)
    add_row(taps, stride, tile, tile->input + channel + ac_tap_offset(tile->taps, 0, y, 0),
            weights + ac_tap_number(tile->taps, 0, y, 0) * taps * AC_LANES, lanes, sums);

  AcBounds bounds = tile->bounds;
  float *y = job->y + tile->output + channel;
  const float *residual = ac_optional(job->residual, tile->residual + channel);
  int64_t y_step = window->output.x;
  int pixels = tile->pixels;
  if (residual) EACH_PIXEL(p) {
      sums[p] += vec_load_part(residual, lanes);
      if (p + 1 == pixels) break;
      residual += window->residual.x;
      KEEP(residual);
    }
  EACH_PIXEL(p) {
    Vec result = vec_clamp(sums[p], vec_splat(bounds.low), vec_splat(bounds.high));
    vec_store_part(y, result, lanes);
    if (p + 1 == pixels) break;
    y += y_step;
    KEEP(y);
  }
}

INLINE void do_channels(int taps, int stride, const Tile *tile) {
  int64_t channel = tile->first_channel;
  for (; channel + AC_LANES <= tile->end_channel; channel += AC_LANES)
    do_vector(taps, stride, tile, channel, AC_LANES);
  if (channel < tile->end_channel)
    do_vector(taps, stride, tile, channel, (int)(tile->end_channel - channel) % AC_LANES);
}

typedef void Kernel(const Tile *tile);
#define SHAPES(X) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE_KERNEL(taps, stride)                                                                \
  static void slide_##taps##_by_##stride(const Tile *tile) { do_channels(taps, stride, tile); }
SHAPES(DEFINE_KERNEL)

static Kernel *kernel_for(const AcAxis *x) {
#define CHOOSE_KERNEL(taps_, stride_)                                                              \
  if (x->taps == (taps_) && x->stride == (stride_)) return slide_##taps_##_by_##stride_;
  SHAPES(CHOOSE_KERNEL)
  return NULL;
}

// A tile takes as long however few of its pixels there are, so narrow images are left to strips.
bool ac_can_slide(const AcWindow *w) {
  return w->x.output > TILE_PIXELS / 2 && !w->z.taps && w->x.dilation == 1 && w->x.spread == 1 &&
         kernel_for(&w->x);
}

static void slide_down(Tile *tile, const AcStrip *rows, int64_t top, int64_t column,
                       int64_t end_column) {
  const AcDepthwise *conv = tile->job->conv;
  const AcWindow *w = &conv->window;
  Kernel *kernel = kernel_for(&w->x);
  int64_t left = column * w->x.stride - w->x.pad;
  tile->pixels = (int)ac_min(TILE_PIXELS, end_column - column);
  int64_t reach = (tile->pixels - 1) * w->x.stride + w->x.taps;
  tile->present =
      ~0u << ac_clamp_i64(-left, 0, reach) & ~(~0u << ac_clamp_i64(w->x.input - left, 0, reach));
  for (int64_t row = top; row < ac_min(top + BAND_ROWS, rows->pixels); row++) {
    tile->input = rows->input.offset + row * rows->input.stride + left * w->input.x;
    tile->output = rows->output.offset + row * rows->output.stride + column * w->output.x;
    tile->residual = rows->residual.offset + row * rows->residual.stride + column * w->residual.x;
    kernel(tile);
    if (!ac_is_only_bounds(conv->activation))
      ac_activate(conv->activation, tile->job->y + tile->output + tile->first_channel, w->output.x,
                  tile->pixels, tile->end_channel - tile->first_channel);
  }
}

static void do_rows(void *visitor, const AcStrip *rows) {
  const Share *share = visitor;
  const AcSliding *job = &share->job;
  Tile tile = {job, &rows->taps, ac_window_taps(&job->conv->window),
               .bounds = ac_bounds_of(job->conv->activation)};
  int64_t chunk =
      ac_round_up(ac_even_piece(job->end_channel - job->first_channel, CHUNK_CHANNELS), AC_LANES);
  for (int64_t top = 0; top < rows->pixels; top += BAND_ROWS)
    for (int64_t column = share->first_column; column < share->end_column; column += TILE_PIXELS)
      for (tile.first_channel = job->first_channel; tile.first_channel < job->end_channel;
           tile.first_channel += chunk) {
        tile.end_channel = ac_min(tile.first_channel + chunk, job->end_channel);
        slide_down(&tile, rows, top, column, share->end_column);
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
