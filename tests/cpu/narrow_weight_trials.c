// Products of floats by halves and by codes, against the products by the weights' numbers.
#include "tests/cpu/stored.h"
#include "tests/cpu/window_trial.h"

#include "runtime/abi/narrow.h"
#include "runtime/abi/scalar.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/narrow/floats.h"
#include "runtime/cpu/narrow/layout.h"

enum { MOST_WORK = 600000 }; // multiply-adds

typedef struct {
  AcNarrowFormat format;
  AcNarrowWeights narrow;
  Array numbers; // [groups, depth, columns]
} Weights;

// Rounds the matrices to the type, and packs them as panels of it.
static const void *packed_as(Trial *t, Array matrices, arenac_element_type type) {
  store(t, matrices, type);
  const int64_t count =
      matrices.dims[0] * matrices.dims[1] * ac_round_up(matrices.dims[2], AC_LANES);
  const Array panels = {(float *)array_pack(t, matrices, AC_PANEL), {count}, {1}};
  return store(t, panels, type).data;
}

static const uint8_t *packed_codes(Trial *t, Array codes, bool nibbles) {
  const AcCodeMatrix matrix = {AC_LANES, AC_PANEL, codes.dims[1], codes.dims[2], nibbles};
  const int64_t bytes = ac_code_matrix_bytes(&matrix), *strides = codes.strides;
  const uint8_t *stored = store(t, codes, ARENAC_UINT8).data;
  uint8_t *packed = bytes_blank(t, codes.dims[0] * bytes);
  for (int64_t group = 0; group < codes.dims[0]; group++) {
    const AcCodeSource source = {stored + group * strides[0], strides[1], strides[2], 0,
                                 matrix.depth};
    ac_pack_codes(&matrix, source, packed + group * bytes);
  }
  return packed;
}

static void draw_codes(Trial *t, Weights *w, bool may_have_blocks) {
  static const arenac_element_type types[] = {ARENAC_FLOAT32, ARENAC_FLOAT16, ARENAC_BFLOAT16};
  static const int64_t blocks[] = {8, 16, 24, 32, 32, 128, 520};
  AcNarrowFormat *format = &w->format;
  const int64_t *dims = w->numbers.dims;
  format->nibbles = one_in(t, 2);
  format->scale_type = types[draw(t, 0, 2)];
  format->block = may_have_blocks && !one_in(t, 3) ? blocks[draw(t, 0, 6)] : 0;
  if (format->block >= dims[1]) format->block = 0;
  const int64_t high = format->nibbles ? 15 : 255, block = format->block ? format->block : dims[1];
  const Array scales =
      array_random(t, DIMS(dims[0], ac_ceil_div(dims[1], block), dims[2]), ROW_MAJOR);
  EACH_INDEX(i, scales.dims) * array_at(&scales, i) /= (float)high;
  w->narrow.scales = packed_as(t, scales, format->scale_type);
  Array zeros = {0};
  if (one_in(t, 2)) {
    zeros = array_fill_between(t, array_blank(t, scales.dims, ROW_MAJOR), 0, high);
    w->narrow.zeros = packed_as(t, zeros, ARENAC_UINT8);
  } else {
    format->zero = (int32_t)draw(t, 0, high);
  }
  array_fill_between(t, w->numbers, one_in(t, 4) ? high : 0, high);
  w->narrow.weights = packed_codes(t, w->numbers, format->nibbles);
  EACH_INDEX(i, dims) {
    const float zero = zeros.data ? AT(zeros, i[0], i[1] / block, i[2]) : (float)format->zero;
    float *code = array_at(&w->numbers, i);
    *code = (*code - zero) * AT(scales, i[0], i[1] / block, i[2]);
  }
}

static void draw_weights(Trial *t, Weights *w, const int64_t *dims, AcMultiplyGroup *multiply,
                         bool may_have_blocks) {
  *w = (Weights){{multiply, ARENAC_UINT8}, {&w->format}, array_random(t, dims, ROW_MAJOR)};
  if (multiply == ac_multiply_rounded || !one_in(t, 3)) {
    draw_codes(t, w, may_have_blocks);
    return;
  }
  w->format.type = one_in(t, 2) ? ARENAC_FLOAT16 : ARENAC_BFLOAT16;
  w->narrow.weights = packed_as(t, w->numbers, w->format.type);
}

static void round_blocks(Array x, int64_t block) {
  EACH_INDEX(i, DIMS(x.dims[0], x.dims[1], ac_ceil_div(x.dims[2], block))) {
    float *numbers = &AT(x, i[0], i[1], i[2] * block), peak = AC_LEAST_PEAK;
    const int64_t count = ac_min(block, x.dims[2] - i[2] * block);
    for (int64_t k = 0; k < count; k++) peak = fmaxf(peak, fabsf(numbers[k]));
    for (int64_t k = 0; k < count; k++)
      numbers[k] = rintf(numbers[k] * (AC_LARGEST_ROUNDED / peak)) * (peak / AC_LARGEST_ROUNDED);
  }
}

static void try_matmul(Trial *t, bool rounds) {
  const bool is_deep = one_in(t, 4);
  const int64_t count = draw(t, 1, 2), rows = one_in(t, 4) ? 1 : draw_size(t, is_deep ? 8 : 60);
  const int64_t columns = draw_size(t, is_deep ? 30 : 200);
  const int64_t room = ac_max(1, MOST_WORK / (count * rows * columns));
  const int64_t depth = is_deep ? draw(t, 1000, 9000) : draw_size(t, ac_min(700, room));
  const int axis = rounds || vary(t, 0, 1) ? 2 : ANY_AXIS;
  Weights w;
  draw_weights(t, &w, DIMS(1, depth, columns), rounds ? ac_multiply_rounded : ac_multiply_widened,
               true);
  const Array x = array_random(t, DIMS(count, rows, depth), axis);
  // Equal magnitudes all become the largest code, and zeros have no peak.
  if (one_in(t, 4)) array_fill_between(t, x, -1, draw(t, -1, 0));
  if (one_in(t, 9)) array_fill_between(t, x, 0, 0);
  const Array bias = one_in(t, 3) ? (Array){0} : array_random(t, DIMS(columns), 0);
  const Array residual =
      one_in(t, 2) ? (Array){0} : array_random(t, DIMS(count, rows, columns), axis);
  const bool in_place = residual.data && vary(t, 0, 1);
  const Array y =
      in_place ? array_copy(t, residual, axis) : array_blank(t, DIMS(count, rows, columns), axis);
  const Array addend = in_place ? y : residual;
  const AcMatmul m = {rows,
                      depth,
                      columns,
                      .c = {y.strides[1], y.strides[2]},
                      .a = {x.strides[1], x.strides[2]},
                      .residual = {addend.strides[1], addend.strides[2]},
                      .batch = {1, {{count, {y.strides[0], x.strides[0], 0, addend.strides[0]}}}},
                      .activation = draw_activation(t)};
  ac_narrow_matmul(t->run, &m, y.data, x.data, &w.narrow, bias.data, addend.data);
  if (rounds) round_blocks(x, w.format.block ? w.format.block : depth);
  expect_product(t, y, x, w.numbers, bias, residual, m.activation, 4 * depth);
}

void widened_matmul_trial(Trial *t) { try_matmul(t, false); }
void rounded_matmul_trial(Trial *t) { try_matmul(t, true); }

static void call_conv(Trial *t, const Problem *p, float *y, const float *x, const float *residual) {
  ac_narrow_conv(t->run, &p->conv, y, x, p->narrow, p->bias.data, residual);
}

void widened_conv_trial(Trial *t) {
  Problem p = {.unit_axis = vary(t, 0, 2) ? CHANNEL : ANY_AXIS, .kernel = call_conv};
  AcConv *conv = &p.conv;
  const int64_t room = MOST_WORK / 2 / draw_window(t, &p, true);
  conv->groups = one_in(t, 4) ? draw(t, 2, 3) : 1;
  conv->filters = draw_size(t, ac_min(150, room / 8));
  conv->channels = draw_size(t, ac_min(300, room / conv->filters));
  conv->activation = draw_activation(t);
  const int64_t depth = p.tap_count * conv->channels, columns = conv->groups * conv->filters;
  draw_images(t, &p, conv->groups * conv->channels, columns, one_in(t, 2));
  if (!one_in(t, 3)) p.bias = array_random(t, DIMS(columns), 0);
  Weights w;
  draw_weights(t, &w, DIMS(conv->groups, depth, conv->filters), ac_multiply_widened, false);
  p.narrow = &w.narrow;
  run_problem(t, &p);
  EACH_INDEX(i, p.y.dims) {
    const float *weight = &AT(w.numbers, i[CHANNEL] / conv->filters, 0, i[CHANNEL] % conv->filters);
    expect_near(t, *array_at(&p.y, i), convolved(&p, i, weight, conv->filters), depth);
  }
}
