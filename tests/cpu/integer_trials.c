// The kernels on 8-bit codes against their definitions, exactly.
#include "tests/cpu/stored.h"
#include "tests/cpu/window_trial.h"

#include "runtime/abi/scalar.h"
#include "runtime/cpu/narrow/integer.h"
#include "runtime/cpu/narrow/layout.h"

enum { MOST_WORK = 600000 }; // multiply-adds

static arenac_element_type byte_type(bool is_signed) {
  return is_signed ? ARENAC_INT8 : ARENAC_UINT8;
}

static AcCodes all_codes(bool is_signed) {
  return is_signed ? (AcCodes){0, INT8_MIN, INT8_MAX} : (AcCodes){0, 0, UINT8_MAX};
}

static int32_t draw_end(Trial *t, AcCodes codes) { return one_in(t, 2) ? codes.low : codes.high; }

static int32_t draw_zero(Trial *t, AcCodes codes) {
  if (one_in(t, 3)) return (codes.low + codes.high + 1) / 2;
  return one_in(t, 2) ? draw_end(t, codes) : (int32_t)draw(t, codes.low, codes.high);
}

static AcCodes draw_codes(Trial *t, bool is_signed) {
  AcCodes codes = all_codes(is_signed);
  codes.zero = draw_zero(t, codes);
  if (one_in(t, 3)) codes.low = (int32_t)draw(t, codes.low, codes.zero);
  if (one_in(t, 3)) codes.high = (int32_t)draw(t, codes.zero, codes.high);
  return codes;
}

// Often all at one end, where sums of 16 bits would saturate.
static Array fill_codes(Trial *t, Array array, AcCodes codes) {
  if (one_in(t, 4)) codes.low = codes.high = draw_end(t, codes);
  return array_fill_between(t, array, codes.low, codes.high);
}

// A power of two makes ties.
static float draw_factor(Trial *t, double about) {
  const float factor = (float)(about * (double)draw(t, 100, 9999) / 5000);
  return (one_in(t, 4) ? ldexpf(1, ilogbf(factor)) : factor) * (one_in(t, 8) ? -1.0f : 1.0f);
}

// A double holds the product of two floats.
static double requantized(int32_t sum, float factor, AcCodes codes) {
  return fmax(codes.low, fmin(rint((double)(float)sum * factor) + codes.zero, codes.high));
}

static AcCodeSum draw_code_sum(Trial *t, bool is_signed) {
  AcCodeSum sum = {.codes = draw_codes(t, is_signed)};
  const int64_t most = one_in(t, 3) ? 3 : INT16_MAX;
  for (int i = 0; i < 2; i++) {
    sum.weights[i] = (int32_t)(one_in(t, 4) ? most : draw(t, -most, most));
    sum.offset -= sum.weights[i] * (int32_t)draw(t, -128, 255);
  }
  sum.factor = draw_factor(t, 0.4 / (double)most);
  return sum;
}

static double summed(const AcCodeSum *sum, double a, double b) {
  return requantized((int32_t)(a * sum->weights[0] + b * sum->weights[1]) + sum->offset,
                     sum->factor, sum->codes);
}

// Products

typedef struct {
  AcIntegerForm form;
  AcIntegerOperands operands;
  arenac_element_type type; // of the result
  AcCodes weight_codes;
  int32_t x_zero;
  Array zero, bias, scale, x_scale, residual;
  Stored y;
} Product;

static void draw_zeros(Trial *t, Product *p, int64_t columns, bool needs_x_zero) {
  AcIntegerForm *form = &p->form;
  p->x_zero = form->input_zero = draw_zero(t, all_codes(form->signed_input));
  if (needs_x_zero || one_in(t, 3)) {
    Array zero = array_fill_between(t, array_blank(t, DIMS(1), 0), p->x_zero, p->x_zero);
    p->operands.x_zero = store(t, zero, byte_type(form->signed_input)).data;
    form->input_zero = 0;
  }
  if (!one_in(t, 3)) {
    form->weight_zero = draw_zero(t, p->weight_codes);
    return;
  }
  p->zero = fill_codes(t, array_blank(t, DIMS(columns), 0), p->weight_codes);
  p->operands.zero = store(t, p->zero, byte_type(form->signed_weights)).data;
}

static void draw_finish(Trial *t, Product *p, int64_t depth, int64_t columns, bool quantizes) {
  AcIntegerForm *form = &p->form;
  const int64_t kind = quantizes ? 0 : draw(t, 0, 3);
  const double typical = 40.0 * (p->weight_codes.high - p->weight_codes.low) *
                         (one_in(t, 2) ? (double)depth : sqrt((double)depth));
  form->gives_floats = kind == 0;
  form->signed_result = kind == 3;
  p->type = kind == 0 ? ARENAC_FLOAT32 : kind == 1 ? ARENAC_INT32 : byte_type(kind == 3);
  form->finish = kind == 0   ? ac_finish_as_floats
                 : kind == 1 ? ac_finish_as_integers
                             : ac_finish_as_codes;
  if (!one_in(t, 3)) {
    p->bias = array_random(t, DIMS(columns), 0);
    if (!form->gives_floats) array_fill_between(t, p->bias, -(int64_t)typical, (int64_t)typical);
    p->operands.bias =
        form->gives_floats ? p->bias.data : (void *)store(t, p->bias, ARENAC_INT32).data;
  }
  if (p->type == ARENAC_INT32) return;
  p->scale = array_blank(t, DIMS(columns), 0);
  p->operands.scale = p->scale.data;
  for (int64_t i = 0; i < columns; i++)
    p->scale.data[i] = draw_factor(t, (form->gives_floats ? 0.2 : 40) / typical);
  if (form->gives_floats) {
    form->activation = draw_activation(t);
    if (quantizes || one_in(t, 2)) p->x_scale = array_random(t, DIMS(1), 0);
    p->operands.x_scale = p->x_scale.data;
  } else {
    form->codes = draw_codes(t, form->signed_result);
    form->sum = draw_code_sum(t, form->signed_result);
  }
}

typedef struct {
  bool may_have_nibbles, quantizes;
} Kind;

static Product draw_product(Trial *t, int64_t depth, int64_t columns, Kind kind) {
  Product p = {0};
  p.form.nibbles = kind.may_have_nibbles && one_in(t, 4);
  p.form.signed_input = !kind.quantizes && one_in(t, 2);
  p.form.signed_weights = !p.form.nibbles && !one_in(t, 3);
  p.weight_codes = p.form.nibbles ? (AcCodes){0, 0, 15} : all_codes(p.form.signed_weights);
  draw_zeros(t, &p, columns, kind.quantizes);
  draw_finish(t, &p, depth, columns, kind.quantizes);
  return p;
}

static void place_result(Trial *t, Product *p, Array y, int unit_axis) {
  p->y = store_nothing(t, y, p->type);
  p->operands.y = p->y.data;
  if (one_in(t, 2)) return;
  p->residual = array_random(t, y.dims, unit_axis);
  if (!p->form.gives_floats) fill_codes(t, p->residual, all_codes(p->form.signed_result));
  const Stored residual = store(t, p->residual, p->type);
  p->operands.residual = residual.data;
  if (vary(t, 0, 1)) p->y = residual, p->operands.y = residual.data;
}

static uint8_t weight_flip(const Product *p) {
  return p->form.signed_weights || p->form.nibbles ? 0 : AC_SIGN_BIT;
}

static double weight_zero(const Product *p, int64_t column) {
  return p->zero.data ? p->zero.data[column] : (double)p->form.weight_zero;
}

// `products` is the sum of the products of the codes less their zero points.
static void expect_result(Trial *t, Product *p, const int64_t *index, int64_t column,
                          double products) {
  const double actual = stored_take(&p->y, index), bias = OR_ZERO(p->bias, column);
  const double residual = p->residual.data ? *array_at(&p->residual, index) : 0;
  if (p->form.gives_floats) {
    const float scale = p->scale.data[column] * (p->x_scale.data ? *p->x_scale.data : 1);
    expect_near(t, (float)actual, activated(p->form.activation, products * scale + bias + residual),
                16);
  } else if (p->type == ARENAC_INT32) {
    expect_equal(t, actual, products + bias + residual);
  } else {
    const double code =
        requantized((int32_t)(products + bias), p->scale.data[column], p->form.codes);
    expect_equal(t, actual, p->residual.data ? summed(&p->form.sum, code, residual) : code);
  }
}

// Some rows of one of the matrices [count, rows, columns].
static AcCodeSource rows_of(const Product *p, Stored w, int64_t matrix, int64_t row, int64_t rows) {
  const int64_t *strides = w.values.strides;
  return (AcCodeSource){w.data + matrix * strides[0] + row * strides[1], strides[1], strides[2],
                        .rows = rows, .flip = weight_flip(p)};
}

static AcCodeMatrix packed_matrix(const Product *p, int64_t depth, int64_t columns) {
  return (AcCodeMatrix){AC_LANES, AC_PANEL, depth, columns, p->form.nibbles, true};
}

static Stored draw_weights(Trial *t, const Product *p, const int64_t *dims) {
  const Array codes = fill_codes(t, array_blank(t, dims, ANY_AXIS), p->weight_codes);
  return store(t, codes, byte_type(p->form.signed_weights));
}

// Matrix products

// Numbers near their codes, and beyond those at the ends.
static const float *numbers_of(Trial *t, const Product *p, Array codes, Array numbers) {
  EACH_INDEX(i, codes.dims) {
    const float code = *array_at(&codes, i), near = (float)draw(t, -45, 45) / 100;
    const float beyond = code == 0 ? -99 : code == UINT8_MAX ? 1e9f : 0;
    *array_at(&numbers, i) = (code + near + beyond - (float)p->x_zero) * *p->x_scale.data;
  }
  return numbers.data;
}

static void try_matmul(Trial *t, bool quantizes) {
  enum { DEEPEST = 32000 }; // past a single row's stretch, and short of overflow
  const bool is_deep = one_in(t, 4), is_packed = quantizes || !one_in(t, 3);
  const int64_t count = draw(t, 1, is_deep ? 1 : 3), rows = draw_size(t, is_deep ? 20 : 150);
  const int64_t columns = draw_size(t, is_deep ? 40 : 200);
  const int64_t room = ac_max(1, MOST_WORK / (count * rows * columns));
  const int64_t depth =
      is_deep ? draw(t, 300, ac_min(DEEPEST, 4 * room)) : draw_size(t, ac_min(1200, room));
  const int64_t matrices = is_packed || one_in(t, 2) ? 1 : count;
  Product p = draw_product(t, depth, columns, (Kind){is_packed, quantizes});
  const Array codes =
      fill_codes(t, array_blank(t, DIMS(count, rows, depth), 2), all_codes(p.form.signed_input));
  const Array x = quantizes ? array_blank(t, codes.dims, 2) : codes;
  p.operands.x = quantizes ? (const void *)numbers_of(t, &p, codes, x)
                           : store(t, x, byte_type(p.form.signed_input)).data;
  const Stored w = draw_weights(t, &p, DIMS(matrices, depth, columns));
  place_result(t, &p, array_blank(t, DIMS(count, rows, columns), 2), 2);

  const int64_t *ys = p.y.values.strides, *ws = w.values.strides, *rs = p.residual.strides;
  const AcIntegerMatmul m = {
      p.form,
      rows,
      depth,
      columns,
      ys[1],
      x.strides[1],
      rs[1],
      {ws[1], ws[2]},
      {1, {{count, {ys[0], x.strides[0], matrices > 1 ? ws[0] : 0, rs[0]}}}}};
  const AcCodeMatrix matrix = packed_matrix(&p, depth, columns);
  uint8_t *packed = bytes_blank(t, ac_code_matrix_bytes(&matrix));
  if (is_packed) ac_pack_codes(&matrix, rows_of(&p, w, 0, 0, depth), packed);
  p.operands.weights = is_packed ? packed : w.data;
  const int64_t band = vary(t, 1, rows);
  if (quantizes)
    ac_quantizing_matmul(t->run, &m, &p.operands, bytes_blank(t, band * depth), band);
  else
    ac_integer_matmul(t->run, &m, &p.operands, is_packed ? NULL : packed);

  EACH_INDEX(i, DIMS(count, rows, columns)) {
    const float *row = &AT(codes, i[0], i[1]), *column = &AT(w.values, i[0] % matrices, 0, i[2]);
    const double zero = weight_zero(&p, i[2]);
    double sum = 0;
    for (int64_t k = 0; k < depth; k++)
      sum += ((double)row[k] - p.x_zero) * (column[k * ws[1]] - zero);
    expect_result(t, &p, i, i[2], sum);
  }
  expect_only_guards(t, &p.y);
}

void integer_matmul_trial(Trial *t) { try_matmul(t, false); }
void quantizing_matmul_trial(Trial *t) { try_matmul(t, true); }

// Convolutions

// Packs the taps of one phase of a group, unless `out` is NULL, and returns their size.
static int64_t pack_phase(const Problem *window, const Product *p, Stored w, int64_t group,
                          const int64_t *phase, const int64_t *phases, uint8_t *out) {
  const int64_t channels = window->conv.channels, *all = window->taps;
  int64_t taps[ARRAY_RANK] = {0}, row = 0;
  for (int i = 0; i < AC_SPATIAL; i++) taps[i] = ac_ceil_div(all[i] - phase[i], phases[i]);
  const AcCodeMatrix matrix =
      packed_matrix(p, taps[0] * taps[1] * taps[2] * channels, window->conv.filters);
  EACH_INDEX(within, taps) {
    int64_t tap = 0;
    for (int i = 0; i < AC_SPATIAL; i++) tap = tap * all[i] + within[i] * phases[i] + phase[i];
    AcCodeSource source = rows_of(p, w, group, tap * channels, channels);
    source.first_row = row;
    if (out) ac_pack_codes(&matrix, source, out);
    row += channels;
  }
  return ac_code_matrix_bytes(&matrix);
}

static int64_t pack_groups(const Problem *window, const Product *p, Stored w, uint8_t *out) {
  int64_t phases[ARRAY_RANK] = {0}, bytes = 0;
  for (int i = 0; i < AC_SPATIAL; i++) {
    const AcAxis *axis = &window->axes[i];
    phases[i] = ac_min(axis->taps, ac_phase_count(axis->spread, axis->dilation));
  }
  for (int64_t group = 0; group < window->conv.groups; group++) EACH_INDEX(phase, phases) {
      bytes += pack_phase(window, p, w, group, phase, phases, out ? out + bytes : NULL);
    }
  return bytes;
}

static const uint8_t *packed_groups(Trial *t, const Problem *window, const Product *p, Stored w) {
  uint8_t *packed = bytes_blank(t, pack_groups(window, p, w, NULL));
  pack_groups(window, p, w, packed);
  return packed;
}

static const uint8_t *packed_channels(Trial *t, const Product *p, Array w) {
  const int64_t unit = (int64_t)AC_WORD * AC_LANES, taps = w.dims[1];
  uint8_t *packed = bytes_blank(t, ac_round_up(w.dims[0], unit) * taps);
  EACH_INDEX(i, w.dims) {
    const uint8_t code = (uint8_t)(int32_t)*array_at(&w, i);
    packed[(i[0] / unit * taps + i[1]) * unit + i[0] % unit] = code ^ weight_flip(p);
  }
  return packed;
}

static void place_images(Problem *window, Array y) {
  window->conv.window.input = image_of(window->x);
  window->conv.window.output = image_of(y);
}

static void try_window(Trial *t, Problem *window, bool is_depthwise) {
  const AcConv *shape = &window->conv;
  const int64_t depth = window->tap_count * shape->channels;
  const int64_t columns = shape->groups * shape->filters;
  Product p = draw_product(t, depth, columns, (Kind){.may_have_nibbles = true});
  draw_images(t, window, shape->groups * shape->channels, columns, false);
  fill_codes(t, window->x, all_codes(p.form.signed_input));
  p.operands.x = store(t, window->x, byte_type(p.form.signed_input)).data;
  const Stored w = draw_weights(t, &p, DIMS(shape->groups, depth, shape->filters));
  if (is_depthwise && p.form.signed_weights && one_in(t, 4))
    array_fill_between(t, w.values, 1, 1);
  else
    p.operands.weights =
        is_depthwise ? packed_channels(t, &p, w.values) : packed_groups(t, window, &p, w);
  place_result(t, &p, window->y, CHANNEL);
  place_images(window, p.y.values);
  window->conv.window.residual = image_of(p.residual);
  const AcIntegerConv conv = {p.form, shape->groups, shape->channels, shape->filters,
                              shape->window};
  (is_depthwise ? ac_integer_depthwise : ac_integer_conv)(t->run, &conv, &p.operands);

  EACH_INDEX(i, window->y.dims) {
    const int64_t group = i[CHANNEL] / shape->filters, step = w.values.strides[1];
    const float *weight = &AT(w.values, group, 0, i[CHANNEL] % shape->filters);
    const double zero = weight_zero(&p, i[CHANNEL]);
    double sum = 0;
    EACH_INDEX(tap, window->taps) {
      const float *pixel = pixel_under(window, i, tap);
      for (int64_t c = 0; pixel && c < shape->channels; c++)
        sum += ((double)pixel[group * shape->channels + c] - p.x_zero) * (weight[c * step] - zero);
      weight += shape->channels * step;
    }
    expect_result(t, &p, i, i[CHANNEL], sum);
  }
  expect_only_guards(t, &p.y);
}

// The usual kind, which has a kernel of its own.
static void try_three_taps(Trial *t) {
  Problem p = {draw(t, 1, 2), {{1, 1, 1, 1, 1, 0, 1}}, {1, draw(t, 1, 3), 3}, .unit_axis = CHANNEL};
  p.axes[AC_Y] = (AcAxis){draw(t, 1, 5), draw(t, 1, 5), p.taps[AC_Y], 1, 1, draw(t, 0, 2), 1};
  p.axes[AC_X] = (AcAxis){draw(t, 10, 45), draw(t, 14, 45), 3, 1, 1, draw(t, 0, 3), 1};
  p.tap_count = 3 * p.taps[AC_Y];
  p.conv = (AcConv){
      1, 4 * draw_size(t, 20), draw_size(t, 80), {p.images, .y = p.axes[AC_Y], .x = p.axes[AC_X]}};
  try_window(t, &p, false);
}

void integer_conv_trial(Trial *t) {
  if (one_in(t, 3)) {
    try_three_taps(t);
    return;
  }
  Problem window = {.unit_axis = CHANNEL};
  AcConv *conv = &window.conv;
  const int64_t room = MOST_WORK / draw_window(t, &window, true);
  conv->groups = one_in(t, 4) ? draw(t, 2, 3) : 1;
  conv->filters = draw_size(t, ac_min(150, room / 16));
  conv->channels = draw_size(t, ac_min(600, room / conv->filters));
  try_window(t, &window, false);
}

void integer_depthwise_trial(Trial *t) {
  Problem window = {.unit_axis = CHANNEL, .conv = {.channels = 1, .filters = 1}};
  window.conv.groups = draw_size(t, ac_min(200, MOST_WORK / 8 / draw_window(t, &window, true)));
  try_window(t, &window, true);
}

// Pools and sums

void byte_pool_trial(Trial *t) {
  Problem window = {.unit_axis = CHANNEL};
  const int64_t channels =
      draw_size(t, ac_min(200, MOST_WORK / 8 / draw_window(t, &window, false)));
  const bool is_signed = one_in(t, 2);
  draw_images(t, &window, channels, channels, false);
  const Stored x = store(t, fill_codes(t, window.x, all_codes(is_signed)), byte_type(is_signed));
  Stored y = store_nothing(t, window.y, x.type);
  place_images(&window, window.y);
  ac_byte_max_pool(t->run, &(AcBytePool){channels, is_signed, window.conv.window}, y.data, x.data);
  EACH_INDEX(i, window.y.dims) {
    double largest = all_codes(is_signed).low;
    EACH_INDEX(tap, window.taps) {
      const float *pixel = pixel_under(&window, i, tap);
      if (pixel) largest = fmax(largest, pixel[i[CHANNEL]]);
    }
    expect_equal(t, stored_take(&y, i), largest);
  }
  expect_only_guards(t, &y);
}

void byte_sum_trial(Trial *t) {
  const int64_t count = draw(t, 1, 3), length = draw_size(t, 9000);
  const int64_t *dims = DIMS(count, draw_size(t, 9000 / length), length);
  const int term_count = (int)draw(t, 1, 2), unit_axis = vary(t, 0, 2) ? 2 : ANY_AXIS;
  const bool signed_result = one_in(t, 2);
  AcByteSum sum = {draw_code_sum(t, signed_result), .length = length, .rows.rank = 2};
  if (term_count == 1) sum.sum.weights[1] = 0;
  Stored operands[3] = {
      store_nothing(t, array_blank(t, dims, unit_axis), byte_type(signed_result))};
  for (int i = 0; i < term_count; i++) {
    const bool is_signed = sum.is_signed[i] = one_in(t, 2);
    const Array codes = fill_codes(t, array_blank(t, dims, unit_axis), all_codes(is_signed));
    operands[1 + i] = store(t, codes, byte_type(is_signed));
  }
  if (vary(t, 0, 1)) operands[0] = operands[vary(t, 1, term_count)];
  operands[0].type = byte_type(signed_result);
  for (int i = 0; i <= term_count; i++) {
    sum.steps[i] = operands[i].values.strides[2];
    for (int axis = 0; axis < 2; axis++) {
      sum.rows.axes[axis].extent = dims[axis];
      sum.rows.axes[axis].strides[i] = operands[i].values.strides[axis];
    }
  }
  ac_byte_sum(t->run, &sum, operands[0].data, operands[1].data, operands[2].data);
  EACH_INDEX(i, dims) {
    const double b = OR_ZERO(operands[2].values, i[0], i[1], i[2]);
    expect_equal(t, stored_take(operands, i),
                 summed(&sum.sum, *array_at(&operands[1].values, i), b));
  }
  expect_only_guards(t, operands);
}
