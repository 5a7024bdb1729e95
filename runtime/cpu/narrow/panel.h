// One panel of narrow weights, for the products of floats.
#ifndef ARENAC_RUNTIME_CPU_NARROW_PANEL_H
#define ARENAC_RUNTIME_CPU_NARROW_PANEL_H

#include "runtime/cpu/narrow/bytes.h"
#include "runtime/cpu/one_row.h"

enum { HALF_BYTES = 2 };
enum { USUAL_LEAD = 512, LEADS_ABREAST = 6144 }; // in bytes; panels abreast share the latter

typedef struct {
  const uint8_t *weights, *scales, *zeros;
  int64_t columns, width; // the latter in whole vectors
  int64_t block;
  int64_t column_bytes, scale_bytes, zero_bytes; // of each, for one column
  int64_t lead;                                  // how far ahead its weights are prefetched
} Panel;

INLINE void panel_move(Panel *panel, int64_t by_columns, int64_t columns_left) {
  panel->weights += by_columns * panel->column_bytes;
  if (panel->scales) panel->scales += by_columns * panel->scale_bytes;
  if (panel->zeros) panel->zeros += by_columns * panel->zero_bytes;
  panel->columns = ac_min(AC_PANEL, columns_left);
  panel->width = (panel->columns + AC_LANES - 1) & -AC_LANES;
}

INLINE void panel_advance(Panel *panel, int64_t columns_left) {
  panel_move(panel, panel->width, columns_left);
}

INLINE Panel panel_at(const AcProduct *p, int64_t group, int64_t column) {
  const AcNarrowWeights *narrow = p->narrow;
  const AcNarrowFormat *format = narrow->format;
  const int64_t depth = p->taps * p->channels,
                group_width = (p->columns + AC_LANES - 1) & -AC_LANES;
  const int64_t blocks = format->block ? ac_ceil_div(depth, format->block) : 1;
  Panel panel = {narrow->weights,
                 narrow->scales,
                 narrow->zeros,
                 .block = format->block ? format->block : depth,
                 .column_bytes = narrow->scales ? ac_code_words(depth, format->nibbles) * AC_WORD
                                                : depth * HALF_BYTES,
                 .scale_bytes =
                     blocks * (format->scale_type == ARENAC_FLOAT32 ? AC_WORD : HALF_BYTES),
                 .zero_bytes = blocks,
                 .lead = USUAL_LEAD};
  panel_move(&panel, (narrow->first_group + group) * group_width + column, p->columns - column);
  return panel;
}

INLINE Panel first_panel_abreast(const AcAbreast *abreast) {
  Panel panel = panel_at(abreast->product, 0, abreast->column);
  panel.lead = LEADS_ABREAST / abreast->panels;
  return panel;
}

// A vector of float32, float16 or bfloat16, from element `at` on.
INLINE Vec load_as_floats(const uint8_t *from, int64_t at, arenac_element_type type) {
  if (type == ARENAC_FLOAT32) return (Vec)words_load(from + at * AC_WORD);
  return vec_load_halves(from + at * HALF_BYTES, type == ARENAC_BFLOAT16);
}

INLINE Vec panel_scales(const Panel *panel, const AcNarrowFormat *format, int64_t block, int v) {
  return load_as_floats(panel->scales, block * panel->width + v * AC_LANES, format->scale_type);
}

INLINE Words panel_zeros(const Panel *panel, const AcNarrowFormat *format, int64_t block, int v) {
  if (!panel->zeros) return words_splat((uint32_t)format->zero);
  return lanes_load_bytes(panel->zeros + block * panel->width + v * AC_LANES, AC_LANES);
}

// So few rows read each weight once, and the processor's own prefetching stops at every page.
INLINE void prefetch_weights(const Panel *panel, const uint8_t *weights, int vectors) {
  enum { LINE = 64 };
  EACH(i, (vectors * VECTOR_BYTES + LINE - 1) / LINE) {
    __builtin_prefetch((const void *)((uintptr_t)weights + panel->lead + i * LINE));
  }
}

#endif
