// How narrow weights are packed. The compiler packs constants with these same functions.
//
// Like a packed matrix of floats, a matrix of codes is panels of columns, one after another. A row
// of a panel has a 32-bit word for each column, which holds four bytes of the depth, or eight
// nibbles: the low ones first. That is the operand of every processor's dot product. For an integer
// product, one more row comes first, with each column's sum.
#ifndef ARENAC_RUNTIME_CPU_NARROW_LAYOUT_H
#define ARENAC_RUNTIME_CPU_NARROW_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

enum { AC_WORD = 4, AC_SIGN_BIT = 0x80 };

typedef struct {
  int64_t lanes, panel; // columns in a vector and in a whole panel
  int64_t depth, columns;
  bool nibbles, has_sums;
} AcCodeMatrix;

static inline int64_t ac_codes_in_word(bool nibbles) { return nibbles ? 2 * AC_WORD : AC_WORD; }

static inline int64_t ac_code_words(int64_t depth, bool nibbles) {
  return nibbles ? (depth + 2 * AC_WORD - 1) / (2 * AC_WORD) : (depth + AC_WORD - 1) / AC_WORD;
}

// A panel starts at its first column times this.
static inline int64_t ac_code_column_bytes(const AcCodeMatrix *m) {
  return (ac_code_words(m->depth, m->nibbles) + m->has_sums) * AC_WORD;
}

static inline int64_t ac_code_matrix_bytes(const AcCodeMatrix *m) {
  return (m->columns + m->lanes - 1) / m->lanes * m->lanes * ac_code_column_bytes(m);
}

// Some rows of a matrix, as they lie in a tensor.
typedef struct {
  const uint8_t *data;
  int64_t row_stride, column_stride;
  int64_t first_row, rows;
  bool has_paired_rows; // two to a byte
  uint8_t flip;         // AC_SIGN_BIT turns signed codes into unsigned ones, and back
} AcCodeSource;

static inline uint8_t ac_source_code(const AcCodeSource *from, int64_t row, int64_t column) {
  const uint8_t *codes = from->data + column * from->column_stride;
  if (from->has_paired_rows) return codes[row / 2 * from->row_stride] >> row % 2 * 4 & 15;
  return codes[row * from->row_stride] ^ from->flip;
}

// Rows go in blocks, which keeps a transposing copy within a few cache lines on both sides.
static inline void ac_pack_codes(const AcCodeMatrix *m, AcCodeSource from, uint8_t *zeroed) {
  enum { ROW_BLOCK = 32 };
  for (int64_t left = 0; left < m->columns; left += m->panel) {
    const int64_t columns = m->columns - left < m->panel ? m->columns - left : m->panel;
    const int64_t row_bytes = (columns + m->lanes - 1) / m->lanes * m->lanes * AC_WORD;
    uint8_t *panel = zeroed + left * ac_code_column_bytes(m);
    uint8_t *words = panel + (m->has_sums ? row_bytes : 0);
    for (int64_t top = 0; top < from.rows; top += ROW_BLOCK)
      for (int64_t column = 0; column < columns; column++) {
        int32_t sum = 0;
        for (int64_t row = top; row < top + ROW_BLOCK && row < from.rows; row++) {
          const uint8_t code = ac_source_code(&from, row, left + column);
          const uint64_t k = (uint64_t)(from.first_row + row), quad = k / AC_WORD;
          words[(m->nibbles ? quad / 2 : quad) * row_bytes + column * AC_WORD + k % AC_WORD] |=
              (uint8_t)(m->nibbles ? code << quad % 2 * 4 : code);
          sum += (code ^ AC_SIGN_BIT) - AC_SIGN_BIT;
        }
        if (m->has_sums) ((uint32_t *)panel)[column] += (uint32_t)sum;
      }
  }
}

// An output of a transposed convolution meets only every so many taps of an axis. Each choice of
// first taps, or phase, has an integer matrix of its own, in row-major order of the phases.
static inline int64_t ac_phase_count(int64_t spread, int64_t dilation) {
  int64_t count = 1;
  while (count * dilation % spread) count++;
  return count;
}

static inline int64_t ac_phase_taps(int64_t taps, int64_t phases, int64_t phase) {
  return (taps - phase + phases - 1) / phases;
}

#endif
