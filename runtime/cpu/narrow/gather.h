// Copies the inputs of a few pixels into rows, as an integer tile reads them.
//
// A byte is copied in a small fraction of the time that it takes to multiply it by a panel. In
// return, padding is only more inputs, and a tile's pixels need not be in line.
#ifndef ARENAC_RUNTIME_CPU_NARROW_GATHER_H
#define ARENAC_RUNTIME_CPU_NARROW_GATHER_H

#include "runtime/cpu/narrow/dot_tile.h"
#include "runtime/cpu/strip.h"

// A row is every tap's channels, of which the buffer holds a stretch.
typedef struct {
  const uint8_t *input;
  int64_t channels, taps[AC_SPATIAL];
  uint8_t flip, padding;
  int64_t first, length; // of the stretch
  uint8_t *buffer;
  int64_t stride; // of its rows
} AcGather;

// Pixels whose windows meet the padding alike. Their taps on the input are a box.
typedef struct {
  int64_t pixels;
  AcLine input;
  int32_t first_tap[AC_SPATIAL], taps[AC_SPATIAL];
  int64_t tap_step[AC_SPATIAL];
} AcPiece;

void ac_gather_piece(const AcGather *gather, const AcPiece *piece, int64_t first_row);

// Once all rows are gathered: each row's sum less the padding's, and then the planes that `dot`
// takes.
void ac_add_row_sums(const AcGather *gather, int64_t rows, uint32_t *sums);
void ac_split_planes(const AcGather *gather, int64_t rows);

#endif
