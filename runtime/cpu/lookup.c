#include "runtime/cpu/lookup.h"

#include "runtime/cpu/narrow/layout.h"
#include "runtime/cpu/rows.h"
#include "runtime/cpu/vector.h"

#include <string.h>

INLINE void copy_elements(uint8_t *to, const uint8_t *from, int64_t count, int64_t step, int size) {
  for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * step, (size_t)size);
}

static uint8_t code_at(const uint8_t *words, int64_t step, int64_t row, bool nibbles) {
  const int64_t quad = row / AC_WORD;
  const uint8_t byte = words[(nibbles ? quad / 2 : quad) * step + row % AC_WORD];
  return nibbles ? byte >> quad % 2 * 4 & 15 : byte;
}

static void copy_codes(const AcLookup *l, uint8_t *to, const uint8_t *words, int64_t step) {
  for (int64_t i = 0; i < l->rows; i++)
    to[i] = l->nibbles ? (uint8_t)(code_at(words, step, 2 * i, true) |
                                   code_at(words, step, 2 * i + 1, true) << 4)
                       : code_at(words, step, i, false);
}

void ac_lookup(AcRun *run, const AcLookup *l, void *to, const void *packed, const void *indices) {
  const int64_t unit = l->in_words ? AC_WORD : l->element_bytes;
  const int64_t units = l->in_words ? ac_ceil_div(l->rows, AC_WORD) : l->rows;
  for (int64_t i = 0; i < l->count; i++) {
    const int64_t column = ac_checked_index(run, indices, l->index_bytes, i, l->columns);
    const int64_t left = column / AC_PANEL * AC_PANEL;
    const int64_t step = ac_round_up(ac_min(AC_PANEL, l->columns - left), AC_LANES) * unit;
    const uint8_t *from = (const uint8_t *)packed + (left * units + column - left) * unit;
    uint8_t *out = (uint8_t *)to + i * l->rows * l->element_bytes;
    if (l->in_words)
      copy_codes(l, out, from, step);
    else if (l->element_bytes == sizeof(float))
      copy_elements(out, from, l->rows, step, sizeof(float));
    else
      copy_elements(out, from, l->rows, step, l->element_bytes);
    for (int64_t row = 0; l->flip && row < l->rows; row++) out[row] ^= l->flip;
  }
}
