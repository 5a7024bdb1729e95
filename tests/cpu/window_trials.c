// Convolution and pooling against their definitions.
#include "tests/cpu/window_trial.h"

#include "runtime/cpu/winograd.h"
#include "tests/cpu/stored.h"

#include <string.h>

static AcAxis draw_axis(Trial *t, int64_t most, bool transposed) {
  AcAxis a = {.stride = 1, .spread = 1};
  a.input = draw(t, 1, most);
  int64_t most_taps = most > 100 ? 80 : most > 8 ? 7 : 3;
  a.taps = one_in(t, 4) ? 1 : draw(t, 2, most_taps) | !one_in(t, 3);
  a.dilation = one_in(t, 4) ? draw(t, 2, 4) : 1;
  *(transposed ? &a.spread : &a.stride) = one_in(t, 2) ? 1 : draw(t, 2, 3);
  int64_t reach = (a.taps - 1) * a.dilation;
  if (!transposed && one_in(t, 2)) { // the usual padding, which has kernels of its own
    a.pad = reach / 2;
    a.output = ac_ceil_div(a.input, a.stride);
    return a;
  }
  a.pad = one_in(t, 3) ? 0 : draw(t, -transposed, reach + 1);
  int64_t room = (a.input - 1) * a.spread + a.pad - reach;
  a.output = ac_max(0, room + draw(t, 0, reach + 1)) / a.stride + 1;
  return a;
}

int64_t draw_window(Trial *t, Problem *p, bool may_transpose) {
  int64_t rank = one_in(t, 2) ? 2 : draw(t, 1, 3), pixels = p->images = draw(t, 1, 2);
  bool transposed = may_transpose && one_in(t, 3), band = rank == 2 && one_in(t, 2);
  AcAxis *described[] = {&p->conv.window.z, &p->conv.window.y, &p->conv.window.x};
  p->tap_count = 1;
  for (int i = 0; i < AC_SPATIAL; i++) {
    p->axes[i] = (AcAxis){1, 1, 1, 1, 1, 0, 1};
    if (i == AC_Y || rank >= (i == AC_X ? 2 : 3))
      *described[i] = p->axes[i] = draw_axis(t,
                                             rank == 1   ? 200
                                             : band      ? (i == AC_X ? 70 : 4)
                                             : rank == 2 ? 20
                                                         : 5,
                                             transposed);
    p->tap_count *= p->taps[i] = p->axes[i].taps;
    pixels *= p->axes[i].output;
  }
  p->conv.window.images = p->images;
  return pixels * p->tap_count;
}

void draw_images(Trial *t, Problem *p, int64_t channels, int64_t filters, bool residual) {
  const AcAxis *a = p->axes;
  p->x =
      array_random(t, DIMS(p->images, a[0].input, a[1].input, a[2].input, channels), p->unit_axis);
  p->y =
      array_blank(t, DIMS(p->images, a[0].output, a[1].output, a[2].output, filters), p->unit_axis);
  if (residual) p->residual = array_random(t, p->y.dims, p->unit_axis);
}

const float *pixel_under(const Problem *p, const int64_t *output, const int64_t *tap) {
  int64_t index[ARRAY_RANK] = {output[IMAGE]};
  for (int i = 0; i < AC_SPATIAL; i++) {
    const AcAxis *a = &p->axes[i];
    int64_t place = output[Z + i] * a->stride + tap[i] * a->dilation - a->pad;
    if (place < 0 || place % a->spread || place / a->spread >= a->input) return NULL;
    index[Z + i] = place / a->spread;
  }
  return array_at(&p->x, index);
}

AcImage image_of(Array a) {
  return (AcImage){a.strides[IMAGE], a.strides[CHANNEL], a.strides[Z], a.strides[Y], a.strides[X]};
}

AcFilters filters_of(const Problem *p, Array weights) {
  int64_t tap = p->conv.channels * weights.strides[1];
  return (AcFilters){.z = tap * p->taps[AC_X] * p->taps[AC_Y],
                     .y = tap * p->taps[AC_X],
                     .x = tap,
                     .group = weights.strides[0],
                     .channel = weights.strides[1],
                     .filter = weights.strides[2]};
}

void run_problem(Trial *t, Problem *p) {
  Array residual = p->residual;
  if (residual.data && vary(t, 0, 1)) residual = p->y = array_copy(t, residual, p->unit_axis);
  p->conv.window.input = image_of(p->x);
  p->conv.window.output = image_of(p->y);
  p->conv.window.residual = image_of(residual);
  p->kernel(t, p, p->y.data, p->x.data, residual.data);
}

double convolved(const Problem *p, const int64_t *output, const float *weight, int64_t stride) {
  const AcConv *conv = &p->conv;
  int64_t first = output[CHANNEL] / conv->filters * conv->channels;
  double sum = OR_ZERO(p->bias, output[CHANNEL]);
  if (p->residual.data) sum += *array_at(&p->residual, output);
  EACH_INDEX(tap, p->taps) {
    const float *pixel = pixel_under(p, output, tap);
    for (int64_t c = first; c < first + conv->channels; c++, weight += stride) {
      if (!pixel) continue;
      double x = pixel[c * p->x.strides[CHANNEL]];
      if (p->scale.data) x = x * p->scale.data[c] + p->shift.data[c];
      sum += activated(conv->input_activation, x) * *weight;
    }
  }
  return activated(conv->activation, sum);
}

static void call_conv(Trial *t, const Problem *p, float *y, const float *x, const float *residual) {
  if (vary(t, 0, 1)) {
    ac_conv(t->run, &p->conv, y, x, p->packed, p->bias.data, residual, p->scale.data,
            p->shift.data);
    return;
  }
  AcUnpackedConv conv = {p->conv, filters_of(p, p->weights), vary(t, 1, 4)};
  int64_t width = ac_min(AC_PANEL, ac_round_up(p->conv.filters, AC_LANES));
  Array workspace = array_blank(t, DIMS(conv.panels, p->weights.dims[1], width), ROW_MAJOR);
  ac_conv_unpacked(t->run, &conv, y, x, p->weights.data, p->bias.data, residual, p->scale.data,
                   p->shift.data, workspace.data);
}

void conv_trial(Trial *t) {
  Problem p = {.unit_axis = vary(t, 0, 2) ? CHANNEL : ANY_AXIS, .kernel = call_conv};
  AcConv *conv = &p.conv;
  int64_t room = 1000000 / draw_window(t, &p, true);
  conv->groups = one_in(t, 4) ? draw(t, 2, 3) : 1;
  conv->filters = draw_size(t, ac_min(150, room / 8));
  conv->channels = draw_size(t, ac_min(300, room / conv->filters));
  conv->activation = draw_activation(t);
  int64_t channels = conv->groups * conv->channels, depth = p.tap_count * conv->channels;
  draw_images(t, &p, channels, conv->groups * conv->filters, one_in(t, 2));
  if (!one_in(t, 3)) p.bias = array_random(t, DIMS(conv->groups * conv->filters), 0);
  if (one_in(t, 3)) {
    conv->input_activation = draw_activation(t);
    if (!one_in(t, 4))
      p.scale = array_random(t, DIMS(channels), 0), p.shift = array_random(t, DIMS(channels), 0);
  }
  Array weights = array_random(t, DIMS(conv->groups, depth, conv->filters), ANY_AXIS);
  p.packed = array_pack(t, p.weights = weights, AC_PANEL);
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    const float *weight = &AT(weights, i[CHANNEL] / conv->filters, 0, i[CHANNEL] % conv->filters);
    expect_near(t, *array_at(&p.y, i), convolved(&p, i, weight, weights.strides[1]), depth);
  }
}

static void call_winograd(Trial *t, const Problem *p, float *y, const float *x,
                          const float *residual) {
  const int across = p->points[AC_X] > p->taps[AC_X] ? AC_X : AC_Y;
  AcWinograd conv = {
      p->conv,           p->points[AC_Y],
      p->points[AC_X],   p->weight_type,
      p->chunk,          (int)vary(t, 1, ac_min(AC_MOST_PATCHES, AC_MOST_SUMS / p->points[across])),
      (int)vary(t, 1, 3)};
  const int64_t floats =
      ac_winograd_floats(AC_LANES, p->points[AC_X + AC_Y - across], p->points[across],
                         p->points[across] - (int)p->taps[across] + 1, p->chunk);
  Array workspace = array_blank(t, DIMS(conv.threads, conv.block, floats), ROW_MAJOR);
  ac_winograd(t->run, &conv, y, x, p->packed, p->bias.data, residual, p->scale.data, p->shift.data,
              workspace.data);
}

static void draw_patches(Trial *t, Problem *p) {
#define PAIR(points, taps) {points, taps},
  static const int lines[][2] = {AC_WINOGRAD_LINES(PAIR)};
  const int *line = lines[draw(t, 0, sizeof lines / sizeof lines[0] - 1)];
  const int across = one_in(t, 3) ? AC_Y : AC_X, down = AC_X + AC_Y - across;
  p->points[across] = line[0];
  p->taps[across] = line[1];
  const bool is_plain = across == AC_Y || one_in(t, 3);
  p->points[down] = is_plain ? (int)draw(t, 1, AC_MOST_ROWS) : 2 * (int)draw(t, 2, 3);
  p->taps[down] = is_plain ? p->points[down] : draw(t, 2, p->points[down] - 1);
  for (int i = AC_Y; i <= AC_X; i++) {
    const int64_t dilation = one_in(t, 4) ? draw(t, 2, 3) : 1;
    p->axes[i] = (AcAxis){draw(t, 1, 16),
                          draw(t, 1, 16),
                          p->taps[i],
                          1,
                          dilation,
                          draw(t, 0, p->taps[i] * dilation),
                          1};
  }
  p->tap_count = p->taps[AC_Y] * p->taps[AC_X];
  p->conv.window = (AcWindow){p->images, .y = p->axes[AC_Y], .x = p->axes[AC_X]};
  p->chunk = AC_POINT_DEPTH * (int)draw(t, 1, AC_MOST_CHUNK / AC_POINT_DEPTH);
}

void winograd_trial(Trial *t) {
  static const arenac_element_type types[] = {ARENAC_FLOAT32, ARENAC_FLOAT16, ARENAC_BFLOAT16};
  Problem p = {
      draw(t, 1, 2), {{1, 1, 1, 1, 1, 0, 1}}, {1}, .unit_axis = CHANNEL, .kernel = call_winograd};
  AcConv *conv = &p.conv;
  draw_patches(t, &p);
  conv->groups = one_in(t, 4) ? draw(t, 2, 3) : 1;
  conv->channels = draw_size(t, 140 / conv->groups);
  conv->filters = draw_size(t, 100 / conv->groups);
  conv->activation = draw_activation(t);
  const int64_t channels = conv->groups * conv->channels, depth = p.tap_count * conv->channels;
  draw_images(t, &p, channels, conv->groups * conv->filters, one_in(t, 2));
  if (!one_in(t, 3)) p.bias = array_random(t, DIMS(conv->groups * conv->filters), 0);
  if (one_in(t, 4)) conv->input_activation.function = AC_RELU;
  if (one_in(t, 4))
    p.scale = array_random(t, DIMS(channels), 0), p.shift = array_random(t, DIMS(channels), 0);
  p.weight_type = types[draw(t, 0, 2)];
  Array weights = array_random(t, DIMS(conv->groups, depth, conv->filters), ROW_MAJOR);
  store(t, weights, p.weight_type);
  Array packed =
      array_blank(t, DIMS(conv->groups * depth * ac_round_up(conv->filters, AC_LANES)), 0);
  memcpy(packed.data, array_pack(t, weights, AC_PANEL), (size_t)packed.dims[0] * sizeof(float));
  p.packed = (const float *)store(t, packed, p.weight_type).data;
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    const float *weight = &AT(weights, i[CHANNEL] / conv->filters, 0, i[CHANNEL] % conv->filters);
    expect_near(t, *array_at(&p.y, i), convolved(&p, i, weight, weights.strides[1]),
                (conv->channels + 16) * p.points[AC_Y] * p.points[AC_X] * 2);
  }
}

static void call_depthwise(Trial *t, const Problem *p, float *y, const float *x,
                           const float *residual) {
  AcDepthwise conv = {p->conv.groups * p->conv.channels, (int)p->conv.channels, p->conv.window,
                      p->conv.activation};
  if (vary(t, 0, 1)) {
    ac_depthwise(t->run, &conv, y, x, p->packed, p->bias.data, residual);
    return;
  }
  AcUnpackedDepthwise unpacked = {conv, filters_of(p, p->weights)};
  unpacked.filters.group = conv.group_size * unpacked.filters.filter;
  Array workspace =
      array_blank(t, DIMS(p->weights.dims[1], ac_round_up(conv.channels, AC_LANES)), ROW_MAJOR);
  ac_depthwise_unpacked(t->run, &unpacked, y, x, p->weights.data, p->bias.data, residual,
                        workspace.data);
}

void depthwise_trial(Trial *t) {
  Problem p = {.unit_axis = CHANNEL, .kernel = call_depthwise};
  int64_t room = 200000 / draw_window(t, &p, true);
  int64_t size = p.conv.channels = p.conv.filters = one_in(t, 3) ? AC_LANES >> draw(t, 0, 2) : 1;
  p.conv.groups = draw_size(t, ac_min(200, room / size) / size);
  int64_t channels = p.conv.groups * size;
  p.conv.activation = draw_activation(t);
  draw_images(t, &p, channels, channels, one_in(t, 3));
  if (!one_in(t, 3)) p.bias = array_random(t, DIMS(channels), 0);
  Array weights = array_random(t, DIMS(1, p.tap_count * size, channels), ANY_AXIS);
  p.packed = array_pack(t, p.weights = weights, AC_LANES);
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    double expected = convolved(&p, i, &AT(weights, 0, 0, i[CHANNEL]), weights.strides[1]);
    expect_near(t, *array_at(&p.y, i), expected, p.tap_count * size);
  }
}

static void call_pool(Trial *t, const Problem *p, float *y, const float *x, const float *residual) {
  (void)residual;
  ac_pool(t->run, &(AcPool){p->pool, p->x.dims[CHANNEL], p->conv.window}, y, x);
}

static double pooled(const Problem *p, const int64_t *output) {
  double sum = 0, largest = -INFINITY, count = 0;
  EACH_INDEX(tap, p->taps) {
    const float *pixel = pixel_under(p, output, tap);
    if (!pixel) continue;
    float x = pixel[output[CHANNEL]];
    sum += x;
    count++;
    if (x > largest || isnan(x)) largest = x;
  }
  if (p->pool == AC_POOL_MAX) return largest;
  return sum / (p->pool == AC_POOL_SUM       ? 1
                : p->pool == AC_POOL_AVERAGE ? fmax(count, 1)
                                             : (double)p->tap_count);
}

void pool_trial(Trial *t) {
  Problem p = {.unit_axis = CHANNEL, .kernel = call_pool};
  int64_t room = 200000 / draw_window(t, &p, false);
  int64_t channels = draw_size(t, ac_min(200, room));
  p.pool = (AcPoolKind)draw(t, AC_POOL_MAX, AC_POOL_AVERAGE_PADDED);
  draw_images(t, &p, channels, channels, false);
  EACH_INDEX(i, p.x.dims) if (one_in(t, 200)) * array_at(&p.x, i) = NAN;
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) expect_near(t, *array_at(&p.y, i), pooled(&p, i), p.tap_count);
}
