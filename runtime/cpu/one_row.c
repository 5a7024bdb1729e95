#include "runtime/cpu/one_row.h"

#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < AC_PANEL_VECTORS; v++)

static bool is_one_plain_row(const AcBlock *block) {
  const AcProduct *p = block->product;
  return block->pixels == 1 && p->groups == 1 && p->taps == 1 &&
         ac_tap_count(&block->strips[0].taps) == 1 && p->output_step == 1 &&
         (!p->residual || p->residual_step == 1) && !p->scale &&
         p->input_activation.function == AC_IDENTITY;
}

static void start_sums(AcAbreast *a, const AcStrip *strip) {
  const AcProduct *p = a->product;
  for (int i = 0; i < a->panels; i++) EACH_VECTOR(v) {
      const int64_t at = a->column + i * a->spacing + v * AC_LANES;
      a->sums[i][v] = p->bias ? vec_load(p->bias + at) : vec_splat(-0.0f);
      if (p->residual) a->sums[i][v] += vec_load(p->residual + strip->residual.offset + at);
    }
}

static void store_sums(const AcAbreast *a, const AcStrip *strip) {
  const AcProduct *p = a->product;
  const AcBounds bounds = ac_bounds_of(p->activation);
  float *y = p->output + strip->output.offset + a->column;
  for (int i = 0; i < a->panels; i++, y += a->spacing) EACH_VECTOR(v) {
      vec_store(y + v * AC_LANES,
                vec_clamp(a->sums[i][v], vec_splat(bounds.low), vec_splat(bounds.high)));
    }
}

// AMD's cores with AVX-512 are the other way round: from three places or more they fetch a third
// less. A panel of two vectors needs a second beside it, to hide the latency of its sums.
static int panels_abreast(void) {
#ifdef __AVX2__
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx512f")) return AC_LANES == 16 ? 1 : 2;
#endif
  return AC_MOST_ABREAST;
}

int64_t ac_multiply_one_row(const AcBlock *block, int64_t begin, int64_t end, AcAddAbreast *add,
                            void *state) {
  const int64_t columns = (end - begin) / AC_PANEL * AC_PANEL;
  if (!columns || !is_one_plain_row(block)) return begin;
  const AcProduct *p = block->product;
  const AcStrip *strip = block->strips;
  AcAbreast a;
  a.product = p;
  a.x = p->input + strip->input.offset;
  a.spacing = ac_max(ac_ceil_div(columns / AC_PANEL, panels_abreast()) * AC_PANEL,
                     ac_min(AC_SPAN, columns));
  for (a.column = begin; a.column < begin + a.spacing; a.column += AC_PANEL) {
    a.panels = (int)ac_ceil_div(begin + columns - a.column, a.spacing);
    start_sums(&a, strip);
    add(&a, state);
    store_sums(&a, strip);
  }
  ac_activate(p->activation, p->output + strip->output.offset + begin, 0, 1, columns);
  return begin + columns;
}

INLINE void add_rows(AcAbreast *a, int64_t top, int rows) {
  const AcProduct *p = a->product;
  const float *weights = p->weights + a->column * p->channels + top * AC_PANEL;
  const float *x = a->x + top * p->input_step;
  const int64_t x_step = p->input_step, step = p->channels * a->spacing;
  for (int i = 0, panels = a->panels; i < panels; i++, weights += step) EACH_VECTOR(v) {
      Vec sum = a->sums[i][v];
      UNROLLED for (int r = 0; r < rows; r++) {
        sum =
            vec_fma(vec_splat(x[r * x_step]), vec_load(weights + r * AC_PANEL + v * AC_LANES), sum);
      }
      a->sums[i][v] = sum;
    }
}

void ac_add_packed_floats(AcAbreast *abreast, void *state) {
  enum { ROWS = AC_PANEL >= 64 ? 2 : 4 };
  (void)state;
  const int64_t depth = abreast->product->channels;
  int64_t top = 0;
  for (; top + ROWS <= depth; top += ROWS) add_rows(abreast, top, ROWS);
  for (; top < depth; top++) add_rows(abreast, top, 1);
}
