// Sums become results while they are in the nearest cache.
#include "runtime/cpu/narrow/finish.h"

#include "runtime/cpu/activation.h"
#include "runtime/cpu/threads.h"

#ifdef AC_PORTABLE

void ac_finish_as_codes(const AcSums *s) {
  const AcIntegerForm *form = s->form;
  const AcCodeSum *sum = &form->sum;
  const int columns = (int)s->columns;
  const float *factors = s->operands->scale + s->first_column;
  for (int row = 0; row < s->rows; row++) {
    const uint32_t *sums = s->sums + row * s->stride;
    const uint8_t *residual = s->operands->residual;
    if (residual) residual += s->residuals[row] + s->first_column;
    uint8_t *y = (uint8_t *)s->operands->y + s->outputs[row] + s->first_column;
    for (int i = 0; i < columns; i++) {
      int32_t code = code_of((int32_t)sums[i], ac_bits_of(factors[i]), form->codes);
      if (residual) {
        const int32_t other = form->signed_result ? (int8_t)residual[i] : residual[i];
        code = code_of(sum->offset + sum->weights[0] * code + sum->weights[1] * other,
                       ac_bits_of(sum->factor), sum->codes);
      }
      y[i] = (uint8_t)code;
    }
  }
}

#else

// One vector of columns, down all the rows.
INLINE void finish_codes(const AcSums *s, int64_t column, int64_t left, bool has_residual) {
  const AcIntegerForm form = *s->form;
  const AcCodeSum sum = form.sum;
  const int64_t at = s->first_column + column, stride = s->stride, rows = s->rows;
  const Words factors = bytes_load_part(s->operands->scale + at, left * AC_WORD);
  const Words sum_factor = word_spread(&s->form->sum.factor);
  // The residual is read as unsigned.
  const uint32_t flip = form.signed_result ? AC_SIGN_BIT : 0;
  const Words offset = words_splat((uint32_t)(sum.offset + sum.weights[0] * form.codes.zero) -
                                   (uint32_t)sum.weights[1] * flip);
  const uint32_t zero = (uint32_t)(has_residual ? sum.codes.zero : form.codes.zero);
  const uint32_t *sums = s->sums + column;
  const uint8_t *residual = has_residual ? (const uint8_t *)s->operands->residual + at : NULL;
  const int64_t *outputs = s->outputs, *residuals = s->residuals;
  uint8_t *y = (uint8_t *)s->operands->y + at;
  for (int64_t row = 0; row < rows; row++) {
    Words codes = rescaled(words_load(sums + row * stride), factors, form.codes);
    if (has_residual) {
      const Words other = lanes_load_bytes(residual + residuals[row], left) ^ flip;
      codes = add_short_products(offset, codes, words_splat((uint32_t)sum.weights[0]));
      codes = add_short_products(codes, other, words_splat((uint32_t)sum.weights[1]));
      codes = rescaled(codes, sum_factor, sum.codes);
    }
    lanes_store_bytes(y + outputs[row], codes + zero, left);
  }
}

void ac_finish_as_codes(const AcSums *s) {
  const bool has_residual = s->operands->residual;
  int64_t column = 0;
  for (; column + AC_LANES <= s->columns; column += AC_LANES)
    if (has_residual)
      finish_codes(s, column, AC_LANES, true);
    else
      finish_codes(s, column, AC_LANES, false);
  for (; column < s->columns; column += AC_LANES)
    finish_codes(s, column, s->columns - column, has_residual);
}

#endif

void ac_finish_as_floats(const AcSums *s) {
  const AcIntegerOperands in = *s->operands;
  const AcBounds bounds = ac_bounds_of(s->form->activation);
  float *y = (float *)in.y + s->first_column;
  for (int64_t column = 0; column < s->columns; column += AC_LANES) {
    const int64_t at = s->first_column + column, left = s->columns - column;
    const Vec scale = vec_load_part(in.scale + at, left) * (in.x_scale ? *in.x_scale : 1);
    const Vec bias = in.bias ? vec_load_part((const float *)in.bias + at, left) : vec_splat(-0.0f);
    for (int64_t row = 0; row < s->rows; row++) {
      Vec v = words_to_floats(words_load(s->sums + row * s->stride + column)) * scale + bias;
      if (in.residual)
        v += vec_load_part((const float *)in.residual + s->residuals[row] + at, left);
      v = vec_clamp(v, vec_splat(bounds.low), vec_splat(bounds.high));
      vec_store_part(y + s->outputs[row] + column, v, left);
    }
  }
  for (int64_t row = 0; row < s->rows && !ac_is_only_bounds(s->form->activation); row++)
    ac_activate(s->form->activation, y + s->outputs[row], 0, 1, s->columns);
}

void ac_finish_as_integers(const AcSums *s) {
  const uint32_t *residual = s->operands->residual;
  for (int64_t row = 0; row < s->rows; row++)
    for (int64_t column = 0; column < s->columns; column += AC_LANES) {
      const int64_t at = s->first_column + column, left = (s->columns - column) * AC_WORD;
      Words sums = words_load(s->sums + row * s->stride + column);
      if (residual) sums += bytes_load_part(residual + s->residuals[row] + at, left);
      bytes_store_part((uint32_t *)s->operands->y + s->outputs[row] + at, sums, left);
    }
}

#ifdef AC_PORTABLE

// Weighing the ways to cut a grid takes floating point, so only its lines are cut.
typedef struct {
  int64_t units;
  void (*work)(const void *job, AcShare share);
  const void *job;
} Lines;

static void do_lines(const void *argument, int64_t first, int64_t end, int thread) {
  const Lines *lines = argument;
  lines->work(lines->job, (AcShare){first, end, 0, lines->units, thread});
}

void ac_share_integer_grid(AcRun *run, AcIntegerGrid grid,
                           void (*work)(const void *job, AcShare share), const void *job) {
  enum { WORTH_SHARING = 1 << 15 };
  ac_parallel_if(run, grid.lines * grid.units * grid.cell_cost > WORTH_SHARING, do_lines,
                 &(Lines){grid.units, work, job}, grid.lines);
}

#else

void ac_share_integer_grid(AcRun *run, AcIntegerGrid grid,
                           void (*work)(const void *job, AcShare share), const void *job) {
  ac_share_grid(run,
                (AcGrid){grid.lines, grid.units, (double)grid.cell_cost, (double)grid.line_cost,
                         (double)grid.unit_cost, grid.least_lines},
                work, job);
}

#endif
