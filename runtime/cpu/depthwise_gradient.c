// It walks the transposed window, so each element of x is loaded and goes through the prologue
// once, and then meets the elements of dy under all the taps. Threads divide the channels, which
// leaves the order of every sum as it is.
#include "runtime/cpu/prologue.h"
#include "runtime/cpu/weight_gradient.h"

enum { MOST_TAPS = 9, PIECE_PIXELS = 16 };

typedef struct {
  const AcWeightGradient *gradient;
  AcGradientOperands at;
} Job;

// A few pixels of a strip, and a few of its taps.
typedef struct {
  const Job *job;
  Prologue prologue;
  int64_t first_channel, end_channel;
  int64_t pixels, x_stride, dy_stride;
  const float *x, *dy;
  int64_t dy_offsets[MOST_TAPS];
  float *dw[MOST_TAPS];
} Piece;

#define EACH_TAP(t) UNROLLED for (int t = 0; t < taps; t++)

INLINE void add_vector(int taps, const Piece *piece, int64_t channel, int lanes) {
  VecPrologue prologue = prologue_at(&piece->prologue, channel, lanes);
  const float *x = piece->x + channel, *dy = piece->dy + channel;
  int64_t x_stride = piece->x_stride, dy_stride = piece->dy_stride, pixels = piece->pixels;
  Vec sums[MOST_TAPS];
  EACH_TAP(t) sums[t] = (Vec){0};
  for (int64_t i = 0; i < pixels; i++) {
    const float *under = dy + i * dy_stride;
    KEEP(under);
    prefetch_at(x, (i + pixels) * x_stride);
    prefetch_at(under, piece->dy_offsets[taps - 1] + pixels * dy_stride);
    Vec v = prologue_apply(&prologue, vec_load_part(x + i * x_stride, lanes));
    EACH_TAP(t) sums[t] = vec_fma(v, vec_load_part(under + piece->dy_offsets[t], lanes), sums[t]);
  }
  EACH_TAP(t) {
    float *dw = piece->dw[t] + channel;
    vec_store_part(dw, vec_load_part(dw, lanes) + sums[t], lanes);
  }
}

INLINE void add_channels(int taps, const Piece *piece) {
  int64_t channel = piece->first_channel;
  for (; channel + AC_LANES <= piece->end_channel; channel += AC_LANES)
    add_vector(taps, piece, channel, AC_LANES);
  if (channel < piece->end_channel)
    add_vector(taps, piece, channel, (int)(piece->end_channel - channel) % AC_LANES);
}

typedef void Kernel(const Piece *piece);
#define COUNTS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define DEFINE_KERNEL(taps)                                                                        \
  static void add_##taps##_taps(const Piece *piece) { add_channels(taps, piece); }
#define NAME_KERNEL(taps) add_##taps##_taps,
COUNTS(DEFINE_KERNEL)
static Kernel *const kernels[MOST_TAPS] = {COUNTS(NAME_KERNEL)};

static void add_taps(Piece *piece, const AcStrip *strip, int taps) {
  int64_t most = ac_even_piece(strip->pixels, PIECE_PIXELS);
  piece->x_stride = strip->output.stride;
  piece->dy_stride = strip->input.stride;
  for (int64_t pixel = 0; pixel < strip->pixels; pixel += most) {
    piece->pixels = ac_min(most, strip->pixels - pixel);
    piece->x = piece->job->at.x + strip->output.offset + pixel * strip->output.stride;
    piece->dy = piece->job->at.dy + strip->input.offset + pixel * strip->input.stride;
    kernels[taps - 1](piece);
  }
}

static void add_strip(void *visitor, const AcStrip *strip) {
  Piece *piece = visitor;
  const AcWeightGradient *g = piece->job->gradient;
  const AcTaps *taps = &strip->taps;
  int count = 0;
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++)
      for (int64_t x = 0; x < taps->count[AC_X]; x++) {
        piece->dy_offsets[count] = ac_tap_offset(taps, z, y, x);
        piece->dw[count++] =
            piece->job->at.dw + ac_filters_tap(&g->dw, &g->window, ac_tap_number(taps, z, y, x));
        if (count < MOST_TAPS) continue;
        add_taps(piece, strip, count);
        count = 0;
      }
  if (count) add_taps(piece, strip, count);
}

static void do_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcWeightGradient *g = job->gradient;
  Piece piece = {job,
                 {job->at.scale, job->at.shift, ac_bounds_of(g->input_activation)},
                 share.first_unit * AC_LANES,
                 ac_min(share.end_unit * AC_LANES, g->groups)};
  ac_start_gradient(g, job->at, piece.first_channel, piece.end_channel);
  // Rows that lie end to end would make one strip, so that gaps would change the order of a sum.
  AcWindow window = g->window;
  window.residual = (AcImage){.y = 1};
  int64_t lines = ac_window_lines(&window);
  if (lines > 0 && (window.x.output > 0 || !window.x.taps))
    ac_window_walk(&window, 0, lines, add_strip, &piece);
}

void ac_depthwise_gradient(AcRun *run, const AcWeightGradient *gradient,
                           AcGradientOperands operands) {
  const AcWindow *w = &gradient->window;
  double loads = (double)(ac_window_lines(w) * ac_window_line_pixels(w) * (ac_window_taps(w) + 1));
  AcGrid grid = {1, ac_ceil_div(gradient->groups, AC_LANES), .cell_cost = 2 * loads * AC_LANES};
  ac_share_grid(run, grid, do_share, &(Job){gradient, operands});
}
