// Intel's matrix unit, for dot_tile.c. Its eight registers hold 16 rows of 64 bytes each: four of
// sums, two of inputs and two of weights, whose rows are those of a packed panel.
#ifndef ARENAC_RUNTIME_CPU_NARROW_AMX_H
#define ARENAC_RUNTIME_CPU_NARROW_AMX_H

#include "runtime/cpu/narrow/dot_tile.h"

enum { AMX_ROWS = 16, AMX_WORDS = 16, AMX_FEWEST_ROWS = 7 };

static void amx_configure(void) {
  static const _Alignas(64) struct {
    uint8_t palette, first_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  } shapes = {1, .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
              .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
  _Static_assert(sizeof shapes == 64, "the processor reads just so many bytes");
  _tile_loadconfig(&shapes);
}

// One or two registers of rows by one or two of columns. Rows past the tile's last are computed
// too, from whatever its buffers hold.
INLINE void amx_square(AcDotTile *tile, int64_t words, int vector, bool is_tall, bool is_wide) {
  const int64_t row_bytes = tile->vectors * VECTOR_BYTES, sum_bytes = AC_PANEL * AC_WORD;
  const int64_t start_bytes = tile->start_stride * AC_WORD, stride = tile->input_stride;
  const uint32_t *start = tile->start + vector * AC_LANES,
                 *lower_start = start + AMX_ROWS * tile->start_stride;
  _tile_loadd(0, start, start_bytes);
  if (is_wide) _tile_loadd(1, start + AC_LANES, start_bytes);
  if (is_tall) _tile_loadd(2, lower_start, start_bytes);
  if (is_tall && is_wide) _tile_loadd(3, lower_start + AC_LANES, start_bytes);
  for (int64_t word = 0; word < words; word += AMX_WORDS) {
    const uint8_t *inputs = tile->inputs + word * AC_WORD;
    const uint8_t *weights = tile->weights + word * row_bytes + vector * VECTOR_BYTES;
    _tile_loadd(4, inputs, stride);
    _tile_stream_loadd(6, weights, row_bytes);
    _tile_dpbusd(0, 4, 6);
    if (is_wide) _tile_stream_loadd(7, weights + VECTOR_BYTES, row_bytes);
    if (is_wide) _tile_dpbusd(1, 4, 7);
    if (is_tall) _tile_loadd(5, inputs + AMX_ROWS * stride, stride);
    if (is_tall) _tile_dpbusd(2, 5, 6);
    if (is_tall && is_wide) _tile_dpbusd(3, 5, 7);
  }
  uint32_t *sums = tile->sums + vector * AC_LANES, *lower_sums = sums + AMX_ROWS * AC_PANEL;
  _tile_stored(0, sums, sum_bytes);
  if (is_wide) _tile_stored(1, sums + AC_LANES, sum_bytes);
  if (is_tall) _tile_stored(2, lower_sums, sum_bytes);
  if (is_tall && is_wide) _tile_stored(3, lower_sums + AC_LANES, sum_bytes);
}

// Does as much of the depth as fills its registers, and leaves the tile with the rest.
static void amx_take_depth(AcDotTile *tile) {
  const int64_t words = tile->words / AMX_WORDS * AMX_WORDS;
  if (tile->nibbles || tile->rows < AMX_FEWEST_ROWS || !words) return;
  __asm__ volatile("" ::: "memory"); // GCC does not know what these instructions read
  for (int vector = 0; vector < tile->vectors; vector += 2)
    amx_square(tile, words, vector, tile->rows > AMX_ROWS, vector + 1 < tile->vectors);
  __asm__ volatile("" ::: "memory");
  tile->inputs += words * AC_WORD;
  tile->weights += words * tile->vectors * VECTOR_BYTES;
  tile->words -= words;
  tile->start = tile->sums;
  tile->start_stride = AC_PANEL;
}

#endif
