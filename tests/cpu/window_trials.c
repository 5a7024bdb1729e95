// Convolution and pooling against their definitions.
#include "tests/cpu/window_trial.h"

#include "runtime/cpu/winograd.h"

#include <string.h>

static AcAxis draw_axis(Trial *t, int64_t most, bool transposed) {
  AcAxis a = {.stride = 1, .spread = 1};
  a.input = draw(t, 1, most);
  int64_t most_taps = most > 100 ? 80 : most > 8 ? 7 : 3;
  a.taps = one_in(t, 4) ? 1 : draw(t, 2, most_taps) | !one_in(t, 3);
  a.dilation = one_in(t, 4) ? draw(t, 2, 4) : 1;
  *(transposed ? &a.spread : &a.stride) = one_in(t, 2) ? 1 : draw(t, 2, 3);
  int64_t reach = (a.taps - 1) * a.dilation;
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
  AcWinograd conv = {p->conv.channels, p->conv.filters,     p->conv.window,     p->points[AC_Y],
                     p->points[AC_X],  (int)vary(t, 1, 20), (int)vary(t, 1, 3), p->conv.activation};
  int64_t floats = conv.block * (conv.channels + AC_PANEL) + 2 * AC_LANES;
  Array workspace =
      array_blank(t, DIMS(conv.threads, conv.y_points, conv.x_points, floats), ROW_MAJOR);
  ac_winograd(t->run, &conv, y, x, p->packed, p->bias.data, residual, workspace.data);
}

static double share_of_tap(const Problem *p, int axis, int64_t point, int64_t tap) {
  static const double sets[][7] = {{0, 1, -1, 2, -2, 0.5, -0.5}, {0, 0.625, -0.625, 1.5, -1.5}};
  const double *numbers = sets[p->points[axis] == 6];
  if (point == p->points[axis] - 1) return tap == p->taps[axis] - 1;
  double share = pow(numbers[point], (double)tap);
  for (int other = 0; other < p->points[axis] - 1; other++)
    if (other != point) share /= numbers[point] - numbers[other];
  return share;
}

static Array weights_at_points(Trial *t, const Problem *p, Array weights) {
  int64_t channels = p->conv.channels, filters = p->conv.filters;
  Array result =
      array_blank(t, DIMS(1, p->points[AC_Y] * channels * p->points[AC_X], filters), ROW_MAJOR);
  memset(result.data, 0, (size_t)(result.dims[1] * filters) * sizeof(float));
  EACH_INDEX(i, DIMS(p->points[AC_Y], p->points[AC_X], p->taps[AC_Y], p->taps[AC_X])) {
    double share = share_of_tap(p, AC_Y, i[0], i[2]) * share_of_tap(p, AC_X, i[1], i[3]);
    float *to = &AT(result, 0, (i[0] * p->points[AC_X] + i[1]) * channels);
    const float *from = &AT(weights, 0, (i[2] * p->taps[AC_X] + i[3]) * channels);
    for (int64_t j = 0; j < channels * filters; j++) to[j] = (float)(to[j] + share * from[j]);
  }
  return result;
}

void winograd_trial(Trial *t) {
  Problem p = {
      draw(t, 1, 2), {{1, 1, 1, 1, 1, 0, 1}}, {1}, .unit_axis = CHANNEL, .kernel = call_winograd};
  for (int i = AC_Y; i <= AC_X; i++) {
    p.points[i] = one_in(t, 5) ? 1 : 2 * (int)draw(t, 2, 4);
    p.taps[i] = p.points[i] == 1 ? 1 : draw(t, 2, p.points[i] - 1);
    p.axes[i] =
        (AcAxis){draw(t, 1, 16), draw(t, 1, 16), p.taps[i], 1, 1, draw(t, 0, p.taps[i] - 1), 1};
  }
  p.tap_count = p.taps[AC_Y] * p.taps[AC_X];
  p.conv = (AcConv){1, .window = {p.images, .y = p.axes[AC_Y], .x = p.axes[AC_X]},
                    .activation = draw_activation(t)};
  int64_t channels = p.conv.channels = draw_size(t, 100),
          filters = p.conv.filters = draw_size(t, 100);
  draw_images(t, &p, channels, filters, one_in(t, 2));
  if (!one_in(t, 3)) p.bias = array_random(t, DIMS(filters), 0);
  Array weights = array_random(t, DIMS(1, p.tap_count * channels, filters), ROW_MAJOR);
  p.packed = array_pack(t, weights_at_points(t, &p, weights), AC_PANEL);
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    double expected = convolved(&p, i, &AT(weights, 0, 0, i[CHANNEL]), filters);
    expect_near(t, *array_at(&p.y, i), expected,
                (channels + 16) * p.points[AC_Y] * p.points[AC_X] * 2);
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
