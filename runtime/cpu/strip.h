// The unit of work that convolution, pooling and matrix products share.
//
// A strip is a line of evenly spaced output pixels whose windows all meet the padding in the same
// way, so one list of taps serves them all and no kernel ever tests for an edge. The rows of a
// matrix product are a strip with one tap.
#ifndef ARENAC_RUNTIME_CPU_STRIP_H
#define ARENAC_RUNTIME_CPU_STRIP_H

#include "runtime/abi/run.h"
#include "runtime/cpu/operands.h"

enum { AC_Z, AC_Y, AC_X, AC_SPATIAL };

// The box of a window's taps that lie on the input.
typedef struct {
  int64_t count[AC_SPATIAL];
  int64_t first, number_step[AC_SPATIAL]; // taps are numbered row-major through the whole window
  int64_t input_step[AC_SPATIAL];
} AcTaps;
#define AC_ONE_TAP ((AcTaps){.count = {1, 1, 1}})

static inline int64_t ac_tap_number(const AcTaps *taps, int64_t z, int64_t y, int64_t x) {
  return taps->first + z * taps->number_step[AC_Z] + y * taps->number_step[AC_Y] +
         x * taps->number_step[AC_X];
}

// From the first tap.
static inline int64_t ac_tap_offset(const AcTaps *taps, int64_t z, int64_t y, int64_t x) {
  return z * taps->input_step[AC_Z] + y * taps->input_step[AC_Y] + x * taps->input_step[AC_X];
}

static inline int64_t ac_tap_count(const AcTaps *taps) {
  return taps->count[AC_Z] * taps->count[AC_Y] * taps->count[AC_X];
}

// Where a strip lies in one operand: its first pixel, and the distance to the next.
typedef struct {
  int64_t offset, stride;
} AcLine;

typedef struct {
  int64_t pixels;
  AcLine input, output, residual; // the input's is that of the first tap
  AcTaps taps;
} AcStrip;

// A piece of a result of `lines` by `units`.
typedef struct {
  int64_t first_line, end_line, first_unit, end_unit;
  int thread;
} AcShare;

// A result to divide among threads. Reading is priced in multiply-adds.
typedef struct {
  int64_t lines, units;
  double cell_cost; // of computing one unit of one line
  double line_cost; // of reading what a line needs, whatever the units
  double unit_cost; // of reading what a unit needs, whatever the lines
  // The smallest piece that still runs at full speed; 0 if a thread's part is best left whole.
  int64_t least_lines, least_units;
  int most_threads; // 0 for all
} AcGrid;
enum { AC_READ_COST = AC_LANES / 2 }; // of a float from a far cache

// Calls `work` on shares that cover the grid, cut in the way that should finish first.
void ac_share_grid(AcRun *run, AcGrid grid, void (*work)(const void *job, AcShare share),
                   const void *job);

#endif
