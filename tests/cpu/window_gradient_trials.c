// The kernels that train convolutional networks, against their definitions.
#include "tests/cpu/window_trial.h"

#include "runtime/cpu/channel_sums.h"
#include "runtime/cpu/unpool.h"
#include "runtime/cpu/winograd_training.h"

#include <stdlib.h>

enum { POINTS = 36, TAPS = 9 };

static void draw_prologue(Trial *t, Problem *p, int64_t channels) {
  if (one_in(t, 2)) return;
  p->conv.input_activation = (AcActivation){(AcFunction)draw(t, 0, AC_CLAMP), -0.25f, 0.5f};
  p->scale = array_random(t, DIMS(channels), 0);
  p->shift = array_random(t, DIMS(channels), 0);
}

static double through_prologue(const Problem *p, double x, int64_t channel) {
  if (p->scale.data) x = x * p->scale.data[channel] + p->shift.data[channel];
  return activated(p->conv.input_activation, x);
}

// Weight gradients. They have the axes Z, Y, X, channel and filter, and `residual` stands for dy.

typedef struct {
  AcWeightGradient how;
  AcGradientOperands operands;
  Array dw, addend;
} Gradient;

static AcFilters gradient_strides(const Problem *p, Array a) {
  return (AcFilters){0, a.strides[0], a.strides[1], a.strides[2], p->conv.filters, a.strides[3], 1};
}

static Gradient draw_gradient(Trial *t, Problem *p) {
  const AcConv *c = &p->conv;
  draw_images(t, p, c->groups * c->channels, c->groups * c->filters, true);
  draw_prologue(t, p, c->groups * c->channels);
  Gradient g = {{c->groups, c->channels, c->filters, c->window,
                 .input_activation = c->input_activation, .threads = (int)vary(t, 1, 3)}};
  g.how.window.input = image_of(p->x);
  g.how.window.output = image_of(p->residual);
  g.dw = array_blank(
      t, DIMS(p->taps[0], p->taps[1], p->taps[2], c->channels, c->groups * c->filters), 4);
  if (one_in(t, 2)) g.addend = array_random(t, g.dw.dims, 4);
  Array given = g.addend;
  if (given.data && vary(t, 0, 1)) given = g.dw = array_copy(t, given, 4);
  g.how.dw = gradient_strides(p, g.dw);
  g.how.addend = gradient_strides(p, given);
  g.operands = (AcGradientOperands){g.dw.data,  p->x.data,     p->residual.data,
                                    given.data, p->scale.data, p->shift.data};
  return g;
}

// Under a transposed window, the images have changed places.
static void check_gradient(Trial *t, const Problem *p, const Gradient *g, bool is_transposed,
                           int64_t looseness) {
  const int64_t *dims = p->residual.dims, channels = p->conv.channels, filters = p->conv.filters;
  const int64_t all_filters = dims[CHANNEL], pixels = dims[IMAGE] * dims[Z] * dims[Y] * dims[X];
  EACH_INDEX(tap, p->taps) {
    double *sums = calloc((size_t)(channels * all_filters), sizeof *sums);
    EACH_INDEX(at, DIMS(dims[IMAGE], dims[Z], dims[Y], dims[X])) {
      const float *under = pixel_under(p, at, tap), *result = array_at(&p->residual, at);
      for (int64_t i = 0; under && i < p->x.dims[CHANNEL]; i++) {
        double x = under[i * p->x.strides[CHANNEL]];
        if (!is_transposed) x = through_prologue(p, x, i);
        for (int64_t m = i / channels * filters; m < (i / channels + 1) * filters; m++) {
          double y = result[m * p->residual.strides[CHANNEL]];
          sums[i % channels * all_filters + m] +=
              x * (is_transposed ? through_prologue(p, y, m) : y);
        }
      }
    }
    EACH_INDEX(i, DIMS(channels, all_filters)) {
      expect_near(t, AT(g->dw, tap[0], tap[1], tap[2], i[0], i[1]),
                  sums[i[0] * all_filters + i[1]] +
                      OR_ZERO(g->addend, tap[0], tap[1], tap[2], i[0], i[1]),
                  looseness * (pixels + 16));
    }
    free(sums);
  }
}

void weight_gradient_trial(Trial *t) {
  Problem p = {.unit_axis = vary(t, 0, 2) ? CHANNEL : ANY_AXIS};
  int64_t room = 300000 / draw_window(t, &p, false);
  p.conv.groups = one_in(t, 4) ? draw(t, 2, 3) : 1;
  p.conv.filters = one_in(t, 10) && room > 600 ? 530 : draw_size(t, ac_min(150, room / 8));
  p.conv.channels = draw_size(t, ac_min(150, room / p.conv.filters));
  Gradient g = draw_gradient(t, &p);
  int64_t columns = ac_min(ac_round_up(p.conv.filters, AC_PANEL), AC_GRADIENT_COLUMNS);
  Array workspace = array_blank(
      t, DIMS(g.how.threads, AC_GRADIENT_PIXELS, AC_GRADIENT_ROWS + columns), ROW_MAJOR);
  ac_weight_gradient(t->run, &g.how, g.operands, workspace.data);
  check_gradient(t, &p, &g, false, 1);
}

void depthwise_gradient_trial(Trial *t) {
  Problem p = {.unit_axis = CHANNEL, .conv = {.channels = 1, .filters = 1}};
  p.conv.groups = draw_size(t, ac_min(200, 200000 / draw_window(t, &p, true)));
  Gradient g = draw_gradient(t, &p);
  g.operands.x = p.residual.data;
  g.operands.dy = p.x.data;
  ac_depthwise_gradient(t->run, &g.how, g.operands);
  check_gradient(t, &p, &g, true, 1);
}

// Winograd's method

// Either the images or the channels are large enough for several blocks.
static Problem draw_patches(Trial *t) {
  Problem p = {draw(t, 1, 2), {{1, 1, 1, 1, 1, 0, 1}}, {1, 3, 3}, TAPS, .unit_axis = CHANNEL};
  int64_t side = one_in(t, 8) ? 34 : 5, vectors = side > 5 ? 1 : 80 / AC_LANES;
  for (int i = AC_Y; i <= AC_X; i++) {
    int64_t output = draw(t, side - 4, side);
    p.axes[i] = (AcAxis){ac_max(1, output + draw(t, -2, 2)), output, 3, 1, 1, draw(t, -1, 2), 1};
  }
  p.conv = (AcConv){1, .window = {p.images, .y = p.axes[AC_Y], .x = p.axes[AC_X]}};
  p.conv.channels = draw(t, 1, vectors) * AC_LANES;
  p.conv.filters = draw(t, 1, vectors) * AC_LANES;
  return p;
}

static int64_t sheet_size(int64_t rows, int64_t channels) {
  return POINTS * (rows * ac_min(channels, AC_SPAN) + AC_LANES);
}

static void call_winograd(Trial *t, const Problem *p, float *y, const float *x,
                          const float *residual) {
  AcUnpackedWinograd conv = {p->conv, filters_of(p, p->weights), (int)vary(t, 1, 20),
                             (int)vary(t, 1, 3), vary(t, 0, 1)};
  int64_t channels = p->conv.channels, filters = p->conv.filters;
  int64_t spans = ac_ceil_div(channels, AC_SPAN), depth = ac_min(channels, AC_SPAN);
  int64_t weights = sheet_size(depth, filters);
  conv.thread_floats =
      sheet_size(conv.block, filters) + spans * sheet_size(conv.block, channels) +
      TAPS * depth * ac_min(filters, AC_SPAN) +
      (conv.holds_weights ? spans * ac_ceil_div(filters, AC_SPAN) * weights : weights / 6);
  Array workspace = array_blank(t, DIMS(conv.threads, conv.thread_floats), ROW_MAJOR);
  ac_winograd_unpacked(t->run, &conv, y, x, p->weights.data, p->bias.data, residual, p->scale.data,
                       p->shift.data, workspace.data);
}

void winograd_unpacked_trial(Trial *t) {
  if (t->seed % 3) return; // the reference is slow
  Problem p = draw_patches(t);
  p.kernel = call_winograd;
  p.conv.activation = draw_activation(t);
  draw_images(t, &p, p.conv.channels, p.conv.filters, one_in(t, 2));
  draw_prologue(t, &p, p.conv.channels);
  if (one_in(t, 2)) p.bias = array_random(t, DIMS(p.conv.filters), 0);
  p.weights = array_random(t, DIMS(1, TAPS * p.conv.channels, p.conv.filters), ANY_AXIS);
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    double expected = convolved(&p, i, &AT(p.weights, 0, 0, i[CHANNEL]), p.weights.strides[1]);
    expect_near(t, *array_at(&p.y, i), expected, (p.conv.channels + 16) * POINTS);
  }
}

void winograd_gradient_trial(Trial *t) {
  if (t->seed % 3) return;
  Problem p = draw_patches(t);
  Gradient g = draw_gradient(t, &p);
  int64_t patches = p.images * ac_ceil_div(p.y.dims[Y], 4) * ac_ceil_div(p.y.dims[X], 4);
  AcWinogradGradient how = {g.how, (int)ac_min(patches, AC_GRADIENT_PATCHES), (int)vary(t, 1, 2)};
  how.thread_floats = sheet_size(AC_GRADIENT_CHANNELS, p.conv.filters) +
                      sheet_size(how.block, p.conv.filters) +
                      how.spans * sheet_size(how.block, p.conv.channels);
  Array workspace = array_blank(t, DIMS(g.how.threads, how.thread_floats), ROW_MAJOR);
  ac_winograd_gradient(t->run, &how, g.operands, workspace.data);
  check_gradient(t, &p, &g, false, 8);
}

// Pooling

static int64_t tap_number(const Problem *p, const int64_t *tap) {
  return (tap[AC_Z] * p->taps[AC_Y] + tap[AC_Y]) * p->taps[AC_X] + tap[AC_X];
}

static AcChannelWindow channel_window(const Problem *p) {
  AcChannelWindow pool = {p->x.dims[CHANNEL], p->conv.window};
  pool.window.input = image_of(p->x);
  pool.window.output = image_of(p->y);
  return pool;
}

static void check_taps(Trial *t, const Problem *p) {
  uint8_t *taps = calloc((size_t)p->y.mapped_floats, 1);
  AcChannelWindow pool = channel_window(p);
  ac_pool_taps(t->run, &pool, taps, p->x.data);
  EACH_INDEX(i, p->y.dims) {
    double largest = -INFINITY, number = 0;
    EACH_INDEX(tap, p->taps) {
      const float *pixel = pixel_under(p, i, tap);
      if (pixel && pixel[i[CHANNEL]] > largest)
        largest = pixel[i[CHANNEL]], number = (double)tap_number(p, tap);
    }
    expect_near(t, taps[array_at(&p->y, i) - p->y.data], number, 0);
  }
  free(taps);
}

static void check_unpool(Trial *t, const Problem *p) {
  uint8_t *taps = one_in(t, 3) ? NULL : calloc((size_t)p->x.mapped_floats, 1);
  if (taps) EACH_INDEX(i, p->x.dims) {
      taps[array_at(&p->x, i) - p->x.data] = (uint8_t)draw(t, 0, p->tap_count - 1);
    }
  AcChannelWindow pool = channel_window(p);
  ac_unpool(t->run, &pool, p->y.data, p->x.data, taps);
  EACH_INDEX(i, p->y.dims) {
    double sum = 0;
    EACH_INDEX(tap, p->taps) {
      const float *pixel = pixel_under(p, i, tap);
      if (pixel &&
          (!taps || taps[pixel + i[CHANNEL] - p->x.data] == p->tap_count - 1 - tap_number(p, tap)))
        sum += pixel[i[CHANNEL]];
    }
    expect_near(t, *array_at(&p->y, i), sum, p->tap_count);
  }
  free(taps);
}

void unpool_trial(Trial *t) {
  Problem p = {.unit_axis = CHANNEL};
  int64_t channels = draw_size(t, ac_min(100, 50000 / draw_window(t, &p, t->seed % 2)));
  draw_images(t, &p, channels, channels, false);
  EACH_INDEX(i, p.x.dims) if (one_in(t, 4)) * array_at(&p.x, i) = 1; // for ties
  if (t->seed % 2)
    check_unpool(t, &p);
  else
    check_taps(t, &p);
}

// Batch norm

static double counted_term(const Problem *p, Array terms, const int64_t *i) {
  if (!p->scale.data) return *array_at(&terms, i);
  AcBounds bounds = ac_bounds_of(p->conv.input_activation);
  float y = *array_at(&p->x, i) * p->scale.data[i[CHANNEL]];
  y += p->shift.data[i[CHANNEL]];
  return y > bounds.low && y < bounds.high ? *array_at(&terms, i) : 0;
}

void channel_sums_trial(Trial *t) {
  enum { MOST_CHANNELS = 160 };
  Problem p = {0};
  int64_t channels = draw_size(t, MOST_CHANNELS), rows = t->seed % 16 ? 3 : 2000 / channels;
  p.x = array_random(t, DIMS(draw(t, 1, 3), 1, rows, draw(t, 1, 40), channels), CHANNEL);
  Array terms = one_in(t, 3) ? p.x : array_random(t, p.x.dims, CHANNEL);
  draw_prologue(t, &p, channels);
  AcChannelSums how = {channels, {CHANNEL}, draw(t, 1, 4),
                       channels, channels,  p.conv.input_activation};
  for (int axis = 0; axis < CHANNEL; axis++) {
    how.pixels.axes[axis].extent = p.x.dims[axis];
    how.pixels.axes[axis].strides[0] = terms.strides[axis];
    how.pixels.axes[axis].strides[1] = p.x.strides[axis];
  }
  double sums[2 * MOST_CHANNELS], expected[2 * MOST_CHANNELS];
  bool adds = one_in(t, 2);
  for (int64_t i = 0; i < 2 * channels; i++) sums[i] = (double)i, expected[i] = adds ? sums[i] : 0;
  Array workspace = array_blank(t, DIMS(how.parts, 2, channels, 2), ROW_MAJOR);
  ac_channel_sums(t->run, &how, sums, terms.data, p.x.data, adds ? sums : NULL, p.scale.data,
                  p.shift.data, workspace.data);
  EACH_INDEX(i, p.x.dims) {
    expected[i[CHANNEL]] += counted_term(&p, terms, i);
    expected[channels + i[CHANNEL]] += counted_term(&p, terms, i) * *array_at(&p.x, i);
  }
  // Sums of floats would be off by far more than this lets through.
  for (int64_t i = 0; i < 2 * channels; i++)
    expect_near(t, (float)((sums[i] - expected[i]) * 100), 0, 0);
}
