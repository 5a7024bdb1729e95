// Cuts a window's outputs into strips. Along each axis the outputs fall into spans that use the
// same taps: a long one in the middle and short ones by the padding. A span of each axis makes a
// rectangle, whose rows or columns are the strips.
#include "runtime/cpu/window.h"

// The rows of a rectangle go by in bands, so that its neighbours find the input still in the cache.
enum { BAND_ROWS = 6, BAND_PIXELS = 256 };
// Fewer rows than this do not divide evenly enough among threads.
enum { FEW_ROWS = 24 };

typedef struct {
  int64_t output, count, output_step; // the outputs
  int64_t tap, taps, tap_step;        // the taps that lie on the input
  int64_t input;                      // under the first tap of the first output
  int64_t input_step, tap_input_step; // to the next output, and to the next tap
} Span;

typedef struct {
  const AcWindow *window;
  AcAxis z, y, x;
  int64_t first_column, end_column;
  AcStripVisitor *visit;
  void *visitor;
} Walk;

static AcAxis axis_or_unit(AcAxis axis) {
  return axis.taps ? axis : (AcAxis){1, 1, 1, .stride = 1, .dilation = 1, .spread = 1};
}

// Narrows a span to the taps that fall on an input rather than between two.
static void skip_gaps(const AcAxis *axis, Span *span) {
  while (span->tap < axis->taps && (span->input + span->tap * axis->dilation) % axis->spread)
    span->tap++;
  while (span->tap_step * axis->dilation % axis->spread) span->tap_step++;
  span->taps = ac_ceil_div(axis->taps - span->tap, span->tap_step);
  span->input = (span->input + span->tap * axis->dilation) / axis->spread;
  span->tap_input_step = span->tap_step * axis->dilation / axis->spread;
}

// The longest span from `output` on, short of `end`. It ends where a tap enters or leaves the
// input.
static Span span_from(const AcAxis *axis, int64_t output, int64_t end) {
  Span s = {.output = output,
            .count = ac_ceil_div(end - output, axis->spread),
            .output_step = axis->spread,
            .taps = axis->taps,
            .tap_step = 1,
            .input = output * axis->stride - axis->pad,
            .input_step = axis->stride,
            .tap_input_step = axis->dilation};
  if (axis->spread > 1) skip_gaps(axis, &s);
  int64_t step = s.tap_input_step;
  int64_t low = ac_min(s.taps, ac_max(0, ac_ceil_div(-s.input, step)));
  int64_t high = ac_min(s.taps, ac_max(0, ac_ceil_div(axis->input - s.input, step)));
  if (low > 0) s.count = ac_min(s.count, ac_ceil_div(-s.input - (low - 1) * step, s.input_step));
  if (high > 0)
    s.count = ac_min(s.count, ac_ceil_div(axis->input - s.input - (high - 1) * step, s.input_step));
  s.tap += low * s.tap_step;
  s.taps = high - low;
  s.input += low * step;
  if (!s.taps) s.input = s.input_step = 0;
  return s;
}

static Span band_from(const Walk *walk, int64_t row, int64_t end) {
  Span y = span_from(&walk->y, row, end);
  y.count = ac_even_piece(
      y.count,
      ac_round_up(ac_ceil_div(BAND_PIXELS, walk->end_column - walk->first_column), BAND_ROWS));
  return y;
}

static AcTaps taps_of(const Walk *walk, const Span *z, const Span *y, const Span *x) {
  const AcImage *input = &walk->window->input;
  int64_t row = walk->x.taps, plane = walk->y.taps * row;
  return (AcTaps){
      .count = {z->taps, y->taps, x->taps},
      .first = z->tap * plane + y->tap * row + x->tap,
      .number_step = {z->tap_step * plane, y->tap_step * row, x->tap_step},
      .input_step = {z->tap_input_step * input->z, y->tap_input_step * input->y,
                     x->tap_input_step * input->x},
  };
}

// A rectangle in one operand.
typedef struct {
  int64_t offset, down, across;
} Patch;

static Patch output_patch(const AcImage *image, int64_t n, const Span *z, const Span *y,
                          const Span *x) {
  return (Patch){n * image->image + z->output * image->z + y->output * image->y +
                     x->output * image->x,
                 y->output_step * image->y, x->output_step * image->x};
}

static AcLine line_of(Patch patch, int64_t index, bool vertical) {
  return vertical ? (AcLine){patch.offset + index * patch.across, patch.down}
                  : (AcLine){patch.offset + index * patch.down, patch.across};
}

static void visit_rectangle(const Walk *walk, int64_t n, const Span *z, const Span *y,
                            const Span *x) {
  const AcWindow *w = walk->window;
  Patch input = {n * w->input.image + z->input * w->input.z + y->input * w->input.y +
                     x->input * w->input.x,
                 y->input_step * w->input.y, x->input_step * w->input.x};
  Patch output = output_patch(&w->output, n, z, y, x);
  Patch residual = output_patch(&w->residual, n, z, y, x);
  bool seamless = input.down == x->count * input.across &&
                  output.down == x->count * output.across &&
                  residual.down == x->count * residual.across;
  bool vertical = !seamless && x->count < BAND_ROWS && y->count > x->count;
  AcStrip strip = {.pixels = seamless   ? y->count * x->count
                             : vertical ? y->count
                                        : x->count,
                   .taps = taps_of(walk, z, y, x)};
  for (int64_t i = 0; i < (seamless ? 1 : vertical ? x->count : y->count); i++) {
    strip.input = line_of(input, i, vertical);
    strip.output = line_of(output, i, vertical);
    strip.residual = line_of(residual, i, vertical);
    walk->visit(walk->visitor, &strip);
  }
}

static void visit_band(const Walk *walk, int64_t n, const Span *z, const Span *y) {
  for (int64_t phase = 0; phase < walk->x.spread; phase++)
    for (int64_t column = walk->first_column + phase; column < walk->end_column;) {
      Span x = span_from(&walk->x, column, walk->end_column);
      visit_rectangle(walk, n, z, y, &x);
      column += x.count * x.output_step;
    }
}

static void visit_plane(const Walk *walk, int64_t plane, int64_t first_row, int64_t end_row) {
  Span z = span_from(&walk->z, plane % walk->z.output, walk->z.output);
  for (int64_t phase = 0; phase < walk->y.spread; phase++)
    for (int64_t row = first_row + phase; row < end_row;) {
      Span y = band_from(walk, row, end_row);
      visit_band(walk, plane / walk->z.output, &z, &y);
      row += y.count * y.output_step;
    }
}

static int64_t rows_of(const AcWindow *w) {
  return w->images * ac_max(1, w->z.output) * w->y.output;
}

bool ac_window_lines_are_columns(const AcWindow *w) {
  return rows_of(w) < FEW_ROWS && w->x.output >= 2 * rows_of(w) && w->x.output >= FEW_ROWS;
}

int64_t ac_window_lines(const AcWindow *w) {
  return ac_window_lines_are_columns(w) ? w->x.output : rows_of(w);
}

int64_t ac_window_line_pixels(const AcWindow *w) {
  return ac_window_lines_are_columns(w) ? rows_of(w) : ac_max(1, w->x.output);
}

void ac_window_walk(const AcWindow *w, int64_t first_line, int64_t end_line, AcStripVisitor *visit,
                    void *visitor) {
  Walk walk = {w,
               axis_or_unit(w->z),
               axis_or_unit(w->y),
               axis_or_unit(w->x),
               0,
               ac_max(1, w->x.output),
               visit,
               visitor};
  if (ac_window_lines_are_columns(w)) {
    walk.first_column = first_line, walk.end_column = end_line;
    first_line = 0, end_line = rows_of(w);
  }
  int64_t height = w->y.output;
  for (int64_t plane = first_line / height; plane * height < end_line; plane++)
    visit_plane(&walk, plane, ac_max(0, first_line - plane * height),
                ac_min(height, end_line - plane * height));
}

int64_t ac_window_taps(const AcWindow *w) {
  return ac_max(1, w->z.taps) * ac_max(1, w->y.taps) * ac_max(1, w->x.taps);
}
