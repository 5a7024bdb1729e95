// Matrix products and the recurrent layers against their definitions.
#include "tests/cpu/trial.h"

#include "runtime/abi/scalar.h"
#include "runtime/cpu/matmul.h"
#include "runtime/cpu/recurrent.h"
#include "runtime/cpu/strassen.h"
#include "runtime/cpu/unpacked.h"

void expect_product(Trial *t, Array c, Array a, Array b, Array bias, Array residual,
                    AcActivation activation, int64_t terms) {
  EACH_INDEX(i, c.dims) {
    const float *row = &AT(a, i[0], i[1]), *column = &AT(b, i[0] % b.dims[0], 0, i[2]);
    double sum = (double)OR_ZERO(bias, i[2]) + OR_ZERO(residual, i[0], i[1], i[2]);
    for (int64_t k = 0; k < a.dims[2]; k++)
      sum += (double)row[k * a.strides[2]] * column[k * b.strides[1]];
    expect_near(t, *array_at(&c, i), activated(activation, sum), terms);
  }
}

static void try_matmul(Trial *t, bool has_workspace) {
  const int result_axis = has_workspace ? 2 : ANY_AXIS;
  int64_t count = draw(t, 1, 3), rows = draw_size(t, 400), columns = draw_size(t, 200);
  int64_t depth = draw_size(t, ac_min(1200, 2000000 / (count * rows * columns)));
  bool shared = one_in(t, 2);
  Array a = array_random(t, DIMS(count, rows, depth), ANY_AXIS);
  Array b = array_random(t, DIMS(shared ? 1 : count, depth, columns), ANY_AXIS);
  Array bias = one_in(t, 3) ? (Array){0} : array_random(t, DIMS(columns), 0);
  Array residual =
      one_in(t, 2) ? (Array){0} : array_random(t, DIMS(count, rows, columns), result_axis);
  bool in_place = residual.data && vary(t, 0, 1), packed = !has_workspace && vary(t, 0, 1);
  Array c = in_place ? array_copy(t, residual, result_axis)
                     : array_blank(t, DIMS(count, rows, columns), result_axis);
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
  if (has_workspace) {
    int64_t most = ac_unpacked_room(depth, columns), threads = vary(t, 1, 3);
    int64_t room = 16 * vary(t, ac_min(most, AC_UNPACKED_LEAST_ROOM) / 16, most / 16);
    ac_matmul_unpacked(t->run, &m, c.data, a.data, b.data, bias.data, addend.data,
                       array_blank(t, DIMS(threads * room), ROW_MAJOR).data, room, (int)threads);
  } else {
    ac_matmul(t->run, &m, c.data, a.data, packed ? array_pack(t, b, AC_PANEL) : b.data, bias.data,
              addend.data);
  }
  expect_product(t, c, a, b, bias, residual, m.activation, depth);
}

void matmul_trial(Trial *t) { try_matmul(t, false); }
void unpacked_trial(Trial *t) { try_matmul(t, true); }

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
  int gates = ac_cell_gates(how->cell);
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
  how->packs = how->packed ? 0 : (int)vary(t, 0, 2 - projected);
  int64_t packed_rows = (how->packs > 0) * hidden + (how->packs > 1) * inputs;
  int64_t room = (how->chunk * gates + (gates == 3)) * batch * hidden +
                 packed_rows * gates * ac_round_up(hidden, AC_LANES);
  Array workspace = array_blank(t, DIMS(room), ROW_MAJOR);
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

enum { MOST_STEPS = 7, MOST_SUMS = 4 };

// One unit at one tick, as functions of its sums and of the states before it.
static void next_states(AcCell cell, const double *sum, double h, double c, double *out) {
  double first = ac_sigmoid_f64(sum[0]), second = ac_sigmoid_f64(sum[1]);
  out[1] = ac_sigmoid_f64(sum[2]) * c + first * tanh(sum[3]);
  out[0] = cell == AC_RNN    ? tanh(sum[0])
           : cell == AC_LSTM ? second * tanh(out[1])
                             : first * h + (1 - first) * tanh(sum[2] + second * sum[3]);
}

// By central differences. `at` and `out` are the sums, then the two states.
static void unit_gradients(AcCell cell, double *at, double by_h, double by_c, double *out) {
  const double nudge = 1e-5;
  for (int i = 0; i < MOST_SUMS + 2; i++) {
    double middle = at[i], above[2], below[2];
    at[i] = middle + nudge;
    next_states(cell, at, at[MOST_SUMS], at[MOST_SUMS + 1], above);
    at[i] = middle - nudge;
    next_states(cell, at, at[MOST_SUMS], at[MOST_SUMS + 1], below);
    at[i] = middle;
    out[i] = (by_h * (above[0] - below[0]) + by_c * (above[1] - below[1])) / (2 * nudge);
  }
}

typedef struct {
  AcRecurrentGradient how;
  Array d_sums, dh0, dc0, sums, r, dy, dh, dc, c0, previous;
} Unwinding;

static void expect_unwound_row(Trial *t, const Unwinding *u, int64_t row) {
  const AcCell cell = u->how.cell;
  const int64_t steps = u->how.steps, hidden = u->how.hidden, blocks = u->sums.dims[2] / hidden;
  double at[MOST_STEPS][MOST_UNITS][MOST_SUMS + 2] = {{{0}}}, by_h[MOST_UNITS], by_c[MOST_UNITS];
  for (int64_t unit = 0; unit < hidden; unit++) {
    double states[2] = {0, OR_ZERO(u->c0, row, unit)};
    for (int64_t tick = 0; tick < steps; tick++) {
      const int64_t step = u->how.reverse ? steps - 1 - tick : tick;
      double *now = at[step][unit];
      for (int64_t i = 0; i < blocks; i++) now[i] = AT(u->sums, step, row, i * hidden + unit);
      now[MOST_SUMS] = AT(u->previous, step, row, unit), now[MOST_SUMS + 1] = states[1];
      next_states(cell, now, now[MOST_SUMS], states[1], states);
    }
    by_h[unit] = OR_ZERO(u->dh, row, unit), by_c[unit] = OR_ZERO(u->dc, row, unit);
  }
  for (int64_t tick = steps - 1; tick >= 0; tick--) {
    const int64_t step = u->how.reverse ? steps - 1 - tick : tick;
    double by[MOST_UNITS][MOST_SUMS + 2];
    for (int64_t unit = 0; unit < hidden; unit++) {
      unit_gradients(cell, at[step][unit], by_h[unit] + OR_ZERO(u->dy, step, row, unit), by_c[unit],
                     by[unit]);
      for (int64_t i = 0; i < blocks; i++)
        expect_near(t, AT(u->d_sums, step, row, i * hidden + unit), by[unit][i], hidden);
      by_h[unit] = by[unit][MOST_SUMS], by_c[unit] = by[unit][MOST_SUMS + 1];
    }
    EACH_INDEX(i, DIMS(ac_cell_gates(cell), hidden)) {
      const float *weights = &AT(u->r, i[0], i[1]);
      const int64_t block = cell != AC_LSTM && i[0] == 2 ? 3 : i[0];
      for (int64_t unit = 0; unit < hidden; unit++)
        by_h[i[1]] += by[unit][block] * weights[unit * u->r.strides[2]];
    }
  }
  for (int64_t unit = 0; unit < hidden; unit++) {
    expect_near(t, AT(u->dh0, row, unit), by_h[unit], hidden);
    expect_near(t, AT(u->dc0, row, unit), by_c[unit], hidden);
  }
}

static AcSequence sequence_of(Array a) { return (AcSequence){a.strides[0], a.strides[1], 1}; }

void recurrent_gradient_trial(Trial *t) {
  static const AcCell cells[] = {AC_RNN, AC_GRU_LINEAR_BEFORE_RESET, AC_LSTM};
  const AcCell cell = cells[draw(t, 0, 2)];
  const int gates = ac_cell_gates(cell);
  const int64_t steps = draw(t, 1, MOST_STEPS), batch = draw_size(t, 7),
                hidden = draw_size(t, MOST_UNITS), *state = DIMS(batch, hidden);
  Unwinding u = {{cell, one_in(t, 2), steps, batch, hidden}};
  AcRecurrentGradient *how = &u.how;
  u.sums = array_random(t, DIMS(steps, batch, (gates > 1 ? MOST_SUMS : 1) * hidden), 2);
  u.r = draw_weights(t, gates, hidden, hidden, &how->r);
  u.previous = array_random(t, DIMS(steps, batch, hidden), 2);
  u.dy = draw_optional(t, u.previous.dims, 2);
  u.dh = draw_optional(t, state, 1);
  if (cell == AC_LSTM) u.dc = draw_optional(t, state, 1), u.c0 = draw_optional(t, state, 1);
  const bool in_place = vary(t, 0, 1);
  u.d_sums = in_place ? array_copy(t, u.sums, 2) : array_blank(t, u.sums.dims, 2);
  u.dh0 = array_blank(t, state, 1), u.dc0 = array_blank(t, state, 1);
  const Array sums = in_place ? u.d_sums : u.sums;
  how->d_sums = sequence_of(u.d_sums), how->sums = sequence_of(sums);
  how->dy = sequence_of(u.dy), how->previous = sequence_of(u.previous);
  how->dh0 = u.dh0.strides[0], how->dc0 = u.dc0.strides[0];
  how->dh = u.dh.strides[0], how->dc = u.dc.strides[0], how->c0 = u.c0.strides[0];
  const int64_t room = gates * hidden * ac_round_up(hidden, AC_LANES) +
                       (2 + (cell == AC_LSTM) * steps) * batch * hidden;
  ac_recurrent_gradient(t->run, how, u.d_sums.data, u.dh0.data, u.dc0.data, sums.data, u.r.data,
                        u.dy.data, u.dh.data, u.dc.data, u.c0.data, u.previous.data,
                        array_blank(t, DIMS(room), ROW_MAJOR).data);
  for (int64_t row = 0; row < batch; row++) expect_unwound_row(t, &u, row);
}
