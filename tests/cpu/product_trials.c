// Matrix products, attention and the recurrent layers against their definitions.
#include "tests/cpu/trial.h"

#include "runtime/abi/scalar.h"
#include "runtime/cpu/attention.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/recurrent.h"
#include "runtime/cpu/strassen.h"

static AcStrides strides_from(Array array, int axis) {
  return (AcStrides){array.strides[axis], array.strides[axis + 1]};
}

// One matrix of B may serve all of A's.
static void expect_product(Trial *t, Array c, Array a, Array b, Array bias, Array residual,
                           AcActivation activation, int64_t terms) {
  EACH_INDEX(i, c.dims) {
    const float *row = &AT(a, i[0], i[1]), *column = &AT(b, i[0] % b.dims[0], 0, i[2]);
    double sum = (double)OR_ZERO(bias, i[2]) + OR_ZERO(residual, i[0], i[1], i[2]);
    for (int64_t k = 0; k < a.dims[2]; k++)
      sum += (double)row[k * a.strides[2]] * column[k * b.strides[1]];
    expect_near(t, *array_at(&c, i), activated(activation, sum), terms);
  }
}

void matmul_trial(Trial *t) {
  int64_t count = draw(t, 1, 3), rows = draw_size(t, 400), columns = draw_size(t, 200);
  int64_t depth = draw_size(t, ac_min(1200, 2000000 / (count * rows * columns)));
  bool shared = one_in(t, 2);
  Array a = array_random(t, DIMS(count, rows, depth), ANY_AXIS);
  Array b = array_random(t, DIMS(shared ? 1 : count, depth, columns), ANY_AXIS);
  Array bias = one_in(t, 3) ? (Array){0} : array_random(t, DIMS(columns), 0);
  Array residual =
      one_in(t, 2) ? (Array){0} : array_random(t, DIMS(count, rows, columns), ANY_AXIS);
  bool in_place = residual.data && vary(t, 0, 1), packed = vary(t, 0, 1);
  Array c = in_place ? array_copy(t, residual, ANY_AXIS)
                     : array_blank(t, DIMS(count, rows, columns), ANY_AXIS);
  Array addend = in_place ? c : residual;
  int64_t b_stride = shared ? 0 : packed ? depth * ac_round_up(columns, AC_LANES) : b.strides[0];
  AcMatmul m = {rows,
                depth,
                columns,
                packed,
                strides_from(c, 1),
                strides_from(a, 1),
                strides_from(b, 1),
                strides_from(addend, 1),
                {1, {{count, {c.strides[0], a.strides[0], b_stride, addend.strides[0]}}}},
                draw_activation(t)};
  ac_matmul(t->run, &m, c.data, a.data, packed ? array_pack(t, b, AC_PANEL) : b.data, bias.data,
            addend.data);

  expect_product(t, c, a, b, bias, residual, m.activation, depth);
}

// The weights as runtime/cpu/strassen.h describes them.
static const float *strassen_weights(Trial *t, Array b) {
  static const int signs[][4] = {{1, 0, 0, 1}, {1, 0, 0, 0}, {0, 1, 0, -1}, {-1, 0, 1, 0},
                                 {0, 0, 0, 1}, {1, 1, 0, 0}, {0, 0, 1, 1}};
  int64_t rows = b.dims[1] / 2, columns = b.dims[2];
  float *weights =
      array_blank(t, DIMS(7 * rows * ac_round_up(columns / 2, AC_LANES)), ROW_MAJOR).data;
  for (int64_t first = 0; first < columns; first += 2 * AC_SPAN) {
    int64_t half = ac_min(AC_SPAN, (columns - first) / 2);
    Array terms = array_blank(t, DIMS(7, rows, half), ROW_MAJOR);
    EACH_INDEX(i, terms.dims) {
      float sum = 0;
      for (int q = 0; q < 4; q++)
        sum += (float)signs[i[0]][q] * AT(b, 0, q / 2 * rows + i[1], first + q % 2 * half + i[2]);
      *array_at(&terms, i) = sum;
    }
    memcpy(weights + 7 * rows * first / 2, array_pack(t, terms, AC_PANEL),
           (size_t)(7 * rows * ac_round_up(half, AC_LANES)) * sizeof(float));
  }
  return weights;
}

void strassen_trial(Trial *t) {
  int64_t count = draw(t, 1, 3), rows = draw_size(t, 60), columns = 2 * draw_size(t, 150);
  int64_t depth = 2 * draw_size(t, ac_min(600, 500000 / (count * rows * columns)));
  Array a = array_random(t, DIMS(count, rows, depth), 2);
  Array b = array_random(t, DIMS(1, depth, columns), ROW_MAJOR);
  Array bias = one_in(t, 3) ? (Array){0} : array_random(t, DIMS(columns), 0);
  Array residual = one_in(t, 2) ? (Array){0} : array_random(t, DIMS(count, rows, columns), 2);
  bool in_place = residual.data && vary(t, 0, 1);
  Array c = in_place ? array_copy(t, residual, 2) : array_blank(t, DIMS(count, rows, columns), 2);
  Array addend = in_place ? c : residual;
  AcStrassen s = {depth,
                  columns,
                  {2,
                   {{count, {c.strides[0], a.strides[0], addend.strides[0]}},
                    {rows, {c.strides[1], a.strides[1], addend.strides[1]}}}},
                  one_in(t, 2) ? rows : count * rows,
                  (int)vary(t, 1, 20),
                  (int)vary(t, 1, 3),
                  draw_activation(t)};
  Array workspace = array_blank(t, DIMS(s.threads, s.block, 7, depth / 2 + AC_SPAN), ROW_MAJOR);
  ac_strassen(t->run, &s, c.data, a.data, strassen_weights(t, b), bias.data, addend.data,
              workspace.data);
  expect_product(t, c, a, b, bias, residual, s.activation, 4 * depth);
}

enum { MOST_KEYS = 160 };

typedef struct {
  AcAttention how;
  Array q, k, v, mask;
} Attention;

static void expect_attention_row(Trial *t, const Attention *a, Array y, int64_t head,
                                 int64_t query) {
  double weights[MOST_KEYS], sum = 0;
  for (int64_t key = 0; key < a->how.keys; key++) {
    double score = 0;
    for (int64_t i = 0; i < a->how.depth; i++)
      score += (double)AT(a->q, head, query, i) * AT(a->k, head, key, i);
    score = score * a->how.scale + OR_ZERO(a->mask, a->how.mask.row ? query : 0, key);
    sum += weights[key] = a->how.causal && key > query ? 0 : exp(score);
  }
  for (int64_t i = 0; i < a->how.width; i++) {
    double mean = 0;
    for (int64_t key = 0; key < a->how.keys; key++)
      mean += weights[key] / sum * AT(a->v, head, key, i);
    expect_near(t, AT(y, head, query, i), a->how.zero_nan && sum == 0 ? 0 : mean, a->how.depth);
  }
}

// Hides some keys from some queries, and every key from others. Returns the kernel's operand.
static const void *draw_mask(Trial *t, Attention *a) {
  int64_t rows = one_in(t, 2) ? 1 : a->how.queries;
  a->mask = array_random(t, DIMS(rows, a->how.keys), ANY_AXIS);
  a->how.mask = (AcStrides){rows > 1 ? a->mask.strides[0] : 0, a->mask.strides[1]};
  a->how.bool_mask = one_in(t, 2);
  uint8_t *bytes = (uint8_t *)array_blank(t, DIMS(a->mask.mapped_floats), ROW_MAJOR).data;
  EACH_INDEX(i, a->mask.dims) {
    float *element = array_at(&a->mask, i);
    bool hidden = one_in(t, 4) || i[0] % 7 == 3;
    *element = hidden ? -INFINITY : a->how.bool_mask ? 0 : *element;
    bytes[element - a->mask.data] = !hidden;
  }
  return a->how.bool_mask ? (const void *)bytes : a->mask.data;
}

void attention_trial(Trial *t) {
  int64_t heads = draw(t, 1, 3), queries = draw_size(t, 150), keys = draw_size(t, MOST_KEYS);
  int64_t depth = draw_size(t, 40), width = one_in(t, 2) ? depth : draw_size(t, 40);
  Attention a = {{queries, keys, depth, width, 0.5f}};
  a.how.causal = one_in(t, 2);
  a.how.zero_nan = one_in(t, 2);
  a.q = array_random(t, DIMS(heads, queries, depth), ANY_AXIS);
  a.k = array_random(t, DIMS(heads, keys, depth), ANY_AXIS);
  a.v = array_random(t, DIMS(heads, keys, width), ANY_AXIS);
  const void *mask = one_in(t, 3) ? NULL : draw_mask(t, &a);
  bool in_place = width == depth && vary(t, 0, 1);
  Array y = in_place ? array_copy(t, a.q, ANY_AXIS)
                     : array_blank(t, DIMS(heads, queries, width), ANY_AXIS);
  Array q = in_place ? y : a.q;
  a.how.y = strides_from(y, 1), a.how.q = strides_from(q, 1);
  a.how.k = strides_from(a.k, 1), a.how.v = strides_from(a.v, 1);
  a.how.batch =
      (AcBatch){1, {{heads, {y.strides[0], q.strides[0], a.k.strides[0], a.v.strides[0]}}}};
  a.how.threads = (int)vary(t, 1, 4);
  int64_t row = ac_min(AC_SPAN, ac_round_up(queries, AC_LANES));
  Array workspace = array_blank(t, DIMS(a.how.threads * (depth + width) * row), ROW_MAJOR);
  ac_attention(t->run, &a.how, y.data, q.data, a.k.data, a.v.data, mask, workspace.data);
  EACH_INDEX(i, DIMS(heads, queries)) expect_attention_row(t, &a, y, i[0], i[1]);
}

enum { MOST_UNITS = 144 };

typedef struct {
  AcRecurrent how;
  Array x, w, r, bias, reset_bias; // the weights are [gate, row, unit]
} Layer;

static double gate_input(const Layer *l, int64_t step, int64_t row, int gate, int64_t unit) {
  int64_t column = gate * l->how.hidden + unit;
  double sum = OR_ZERO(l->bias, column);
  if (!l->w.data) return sum + AT(l->x, step, row, column);
  for (int64_t i = 0; i < l->how.inputs; i++)
    sum += (double)AT(l->x, step, row, i) * AT(l->w, gate, i, unit);
  return sum;
}

static double gate_state(const Layer *l, const double *h, int gate, int64_t unit) {
  double sum = 0;
  for (int64_t i = 0; i < l->how.hidden; i++) sum += h[i] * AT(l->r, gate, i, unit);
  return sum;
}

static void advance_state(const Layer *l, int64_t step, int64_t row, double *h, double *c) {
  double next[MOST_UNITS], reset[MOST_UNITS];
#define GATE(gate) (gate_input(l, step, row, gate, unit) + gate_state(l, h, gate, unit))
  for (int64_t unit = 0; l->how.cell == AC_GRU && unit < l->how.hidden; unit++)
    reset[unit] = ac_sigmoid_f64(GATE(1)) * h[unit];
  for (int64_t unit = 0; unit < l->how.hidden; unit++) {
    if (l->how.cell == AC_RNN) {
      next[unit] = tanh(GATE(0));
    } else if (l->how.cell == AC_LSTM) {
      c[unit] = ac_sigmoid_f64(GATE(2)) * c[unit] + ac_sigmoid_f64(GATE(0)) * tanh(GATE(3));
      next[unit] = ac_sigmoid_f64(GATE(1)) * tanh(c[unit]);
    } else {
      double z = ac_sigmoid_f64(GATE(0));
      double past = l->how.cell == AC_GRU
                        ? gate_state(l, reset, 2, unit)
                        : ac_sigmoid_f64(GATE(1)) *
                              (gate_state(l, h, 2, unit) + OR_ZERO(l->reset_bias, unit));
      next[unit] = z * h[unit] + (1 - z) * tanh(gate_input(l, step, row, 2, unit) + past);
    }
  }
#undef GATE
  memcpy(h, next, (size_t)l->how.hidden * sizeof *h);
}

// Small enough that errors do not grow from step to step.
static Array draw_weights(Trial *t, int gates, int64_t rows, int64_t hidden,
                          AcStrides *out_strides) {
  Array joined = array_random(t, DIMS(rows, gates * hidden), ANY_AXIS);
  EACH_INDEX(i, joined.dims) * array_at(&joined, i) /= sqrtf((float)rows);
  *out_strides = strides_from(joined, 0);
  return (Array){joined.data,
                 {gates, rows, hidden},
                 {hidden * joined.strides[1], joined.strides[0], joined.strides[1]}};
}

static Array draw_optional(Trial *t, const int64_t *dims, int unit_axis) {
  return one_in(t, 3) ? (Array){0} : array_random(t, dims, unit_axis);
}

void recurrent_trial(Trial *t) {
  Layer l = {{(AcCell)draw(t, AC_RNN, AC_LSTM)}};
  AcRecurrent *how = &l.how;
  int gates = how->cell == AC_LSTM ? 4 : how->cell == AC_RNN ? 1 : 3;
  int64_t steps = draw(t, 1, 7), batch = draw_size(t, 9), hidden = draw_size(t, MOST_UNITS);
  bool projected = one_in(t, 4);
  int64_t inputs = projected ? gates * hidden : one_in(t, 2) ? hidden : draw_size(t, 60);
  *how = (AcRecurrent){how->cell, one_in(t, 2),      steps,        batch, inputs,
                       hidden,    vary(t, 1, steps), vary(t, 0, 1)};
  l.x = array_random(t, DIMS(steps, batch, inputs), projected ? 2 : ANY_AXIS);
  if (!projected) l.w = draw_weights(t, gates, inputs, hidden, &how->w);
  l.r = draw_weights(t, gates, hidden, hidden, &how->r);
  l.bias = draw_optional(t, DIMS(gates * hidden), 0);
  if (how->cell == AC_GRU_LINEAR_BEFORE_RESET) l.reset_bias = draw_optional(t, DIMS(hidden), 0);
  Array h0 = draw_optional(t, DIMS(batch, hidden), 1),
        c0 = draw_optional(t, DIMS(batch, hidden), 1);
  bool in_place = inputs == hidden && vary(t, 0, 1);
  Array y = in_place ? array_copy(t, l.x, 2) : array_blank(t, DIMS(steps, batch, hidden), 2),
        x = in_place ? y : l.x;
  Array last_h = array_blank(t, DIMS(batch, hidden), 1),
        last_c = array_blank(t, DIMS(batch, hidden), 1);
  Array workspace =
      array_blank(t, DIMS((how->chunk * gates + (gates == 3)) * batch * hidden), ROW_MAJOR);
  how->y = (AcSequence){y.strides[0], y.strides[1], 1};
  how->x = (AcSequence){x.strides[0], x.strides[1], x.strides[2]};
  how->last_h = last_h.strides[0], how->last_c = last_c.strides[0];
  how->h0 = h0.strides[0], how->c0 = c0.strides[0];
  ac_recurrent(t->run, how, y.data, last_h.data, last_c.data, x.data,
               how->packed && !projected ? array_pack(t, l.w, AC_PANEL) : l.w.data,
               how->packed ? array_pack(t, l.r, AC_PANEL) : l.r.data, l.bias.data, h0.data, c0.data,
               l.reset_bias.data, workspace.data);

  for (int64_t row = 0; row < batch; row++) {
    double h[MOST_UNITS], c[MOST_UNITS];
    for (int64_t unit = 0; unit < hidden; unit++)
      h[unit] = OR_ZERO(h0, row, unit), c[unit] = OR_ZERO(c0, row, unit);
    for (int64_t i = 0; i < steps; i++) {
      int64_t step = how->reverse ? steps - 1 - i : i;
      advance_state(&l, step, row, h, c);
      for (int64_t unit = 0; unit < hidden; unit++)
        expect_near(t, AT(y, step, row, unit), h[unit], steps);
    }
    for (int64_t unit = 0; unit < hidden; unit++) {
      expect_near(t, AT(last_h, row, unit), h[unit], steps);
      if (how->cell == AC_LSTM) expect_near(t, AT(last_c, row, unit), c[unit], steps);
    }
  }
}
