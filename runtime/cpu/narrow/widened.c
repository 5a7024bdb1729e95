// Narrow weights become floats on their way into a product. Many rows share a panel that is widened
// onto the stack, and a single row widens them in its registers. Both take the same sums in the
// same order.
#include "runtime/cpu/narrow/floats.h"
#include "runtime/cpu/narrow/panel.h"
#include "runtime/cpu/one_row.h"
#include "runtime/cpu/tile.h"

typedef enum { FLOAT16, BFLOAT16, BYTES, NIBBLES } Kind;

static Kind kind_of(const AcNarrowFormat *format) {
  if (format->type == ARENAC_UINT8) return format->nibbles ? NIBBLES : BYTES;
  return format->type == ARENAC_FLOAT16 ? FLOAT16 : BFLOAT16;
}

// What is done with each row of floats.
typedef struct {
  float *copy; // it is stored here, AC_PANEL apart; or else multiplied by
  const float *x;
  int64_t x_step;
  Vec sums[AC_PANEL_VECTORS];
} Consumer;

INLINE void consume(Consumer *to, bool multiplies, int64_t row, int v, Vec weights) {
  if (multiplies)
    to->sums[v] = vec_fma(vec_splat(to->x[row * to->x_step]), weights, to->sums[v]);
  else
    vec_store(to->copy + row * AC_PANEL + v * AC_LANES, weights);
}

// A code in the low bits of this float is added to it.
static const float CODE_HOLDER = 1 << 23;

INLINE Vec held(Words codes) { return (Vec)(codes | ac_bits_of(CODE_HOLDER)); }

INLINE void widen_block(const Panel *panel, const AcNarrowFormat *format, int64_t block,
                        int64_t first, int64_t end, int64_t top, bool nibbles, int vectors,
                        bool multiplies, Consumer *to) {
  const int in_word = (int)ac_codes_in_word(nibbles);
  Vec scales[AC_PANEL_VECTORS], zeros[AC_PANEL_VECTORS];
  EACH(v, vectors) {
    scales[v] = panel_scales(panel, format, block, v);
    zeros[v] = held(panel_zeros(panel, format, block, v));
  }
  for (int64_t row = first & -in_word; row < end; row += in_word) {
    const uint8_t *words = panel->weights + row / in_word * vectors * VECTOR_BYTES;
    if (multiplies) prefetch_weights(panel, words, vectors);
    EACH(i, in_word) {
      if (__builtin_expect(row + i < first || row + i >= end, 0)) continue;
      EACH(v, vectors) {
        const Words word = words_load(words + v * VECTOR_BYTES);
        const Words codes = word >> (i % AC_WORD * 8 + i / AC_WORD * 4) & (nibbles ? 15 : 255);
        consume(to, multiplies, row + i - top, v, (held(codes) - zeros[v]) * scales[v]);
      }
    }
  }
}

INLINE void widen_rows(const Panel *panel, const AcNarrowFormat *format, int64_t top, int64_t end,
                       Kind kind, int vectors, bool multiplies, Consumer *to) {
  if (kind >= BYTES) {
    for (int64_t block = top / panel->block; block * panel->block < end; block++)
      widen_block(panel, format, block, ac_max(top, block * panel->block),
                  ac_min(end, (block + 1) * panel->block), top, kind == NIBBLES, vectors,
                  multiplies, to);
    return;
  }
  for (int64_t row = top; row < end; row++) {
    const uint8_t *halves = panel->weights + row * vectors * AC_LANES * HALF_BYTES;
    if (multiplies) prefetch_weights(panel, halves, (vectors + 1) / 2);
    EACH(v, vectors) {
      consume(
          to, multiplies, row - top, v,
          load_as_floats(halves, v * AC_LANES, kind == FLOAT16 ? ARENAC_FLOAT16 : ARENAC_BFLOAT16));
    }
  }
}

INLINE void widen(const Panel *panel, const AcNarrowFormat *format, int64_t top, int64_t end,
                  int vectors, bool multiplies, Consumer *to) {
#define CASE(kind)                                                                                 \
  case kind: widen_rows(panel, format, top, end, kind, vectors, multiplies, to); break
  switch (kind_of(format)) {
    CASE(FLOAT16);
    CASE(BFLOAT16);
    CASE(BYTES);
    CASE(NIBBLES);
  }
#undef CASE
}

static AcNextWeights widen_panel(const AcProduct *p, int64_t group, int64_t column, int64_t top,
                                 int64_t end, float *copy) {
  const Panel panel = panel_at(p, group, column);
  const AcNarrowFormat *format = p->narrow->format;
  Consumer to = {copy};
  _Static_assert(AC_PANEL_VECTORS <= 4, "a case is missing");
  switch (panel.width / AC_LANES) {
  case 1: widen(&panel, format, top, end, 1, false, &to); break;
#if AC_PANEL_VECTORS > 2
  case 2: widen(&panel, format, top, end, 2, false, &to); break;
  case 3: widen(&panel, format, top, end, 3, false, &to); break;
#endif
  default: widen(&panel, format, top, end, AC_PANEL_VECTORS, false, &to);
  }
  const int64_t row_bytes = panel.width * panel.column_bytes / (p->taps * p->channels);
  return (AcNextWeights){panel.weights + end * row_bytes, row_bytes};
}

INLINE void add_kind_abreast(AcAbreast *a, Kind kind) {
  const int64_t weights_a_visit = kind == NIBBLES ? 2048 : kind == BYTES ? 512 : 256;
  const int64_t rows = weights_a_visit / AC_PANEL;
  const AcProduct *p = a->product;
  const AcNarrowFormat format = *p->narrow->format;
  const Panel first = first_panel_abreast(a);
  for (int64_t top = 0, end; top < p->channels; top = end) {
    const int64_t block = top / first.block;
    end = ac_min(ac_min(top + rows, (block + 1) * first.block), p->channels);
    Panel panel = first;
    for (int i = 0; i < a->panels; i++, panel_move(&panel, a->spacing, AC_PANEL)) {
      Consumer to = {.x = a->x + top * p->input_step, .x_step = p->input_step};
      EACH(v, AC_PANEL_VECTORS) to.sums[v] = a->sums[i][v];
      if (kind >= BYTES)
        widen_block(&panel, &format, block, top, end, top, kind == NIBBLES, AC_PANEL_VECTORS, true,
                    &to);
      else
        widen_rows(&panel, &format, top, end, kind, AC_PANEL_VECTORS, true, &to);
      EACH(v, AC_PANEL_VECTORS) a->sums[i][v] = to.sums[v];
    }
  }
}

static void add_abreast(AcAbreast *abreast, void *state) {
  (void)state;
  switch (kind_of(abreast->product->narrow->format)) {
  case FLOAT16: add_kind_abreast(abreast, FLOAT16); break;
  case BFLOAT16: add_kind_abreast(abreast, BFLOAT16); break;
  case BYTES: add_kind_abreast(abreast, BYTES); break;
  case NIBBLES: add_kind_abreast(abreast, NIBBLES); break;
  }
}

void ac_multiply_widened(const AcBlock *block, int64_t group, int64_t begin, int64_t end) {
  begin = ac_multiply_one_row(block, begin, end, add_abreast, NULL);
  if (begin < end) ac_multiply_by_panels(block, group, begin, end, widen_panel);
}
