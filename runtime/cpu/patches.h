// The transforms of Winograd's method for 3 by 3 taps, whose patches have 6 by 6 points and 4 by 4
// outputs. Those of a convolution come first, and then their transposes, for the weights' gradient.
//
// Points lie in sheets. A sheet holds up to AC_SPAN channels, in whole vectors: for each point, a
// matrix with a row for each patch.
#ifndef ARENAC_RUNTIME_CPU_PATCHES_H
#define ARENAC_RUNTIME_CPU_PATCHES_H

#include "runtime/cpu/filters.h"
#include "runtime/cpu/prologue.h"

enum { PATCH_TAPS = 3, PATCH_OUTPUTS = 4, PATCH_POINTS = 6 };
enum { ALL_TAPS = PATCH_TAPS * PATCH_TAPS, ALL_POINTS = PATCH_POINTS * PATCH_POINTS };

typedef struct {
  float *data;
  int64_t row_stride, point_stride;
} Sheet;

// The extra vector keeps the points out of each other's cache sets.
static inline Sheet sheet_at(float *data, int64_t rows, int64_t channels) {
  int64_t width = ac_min(channels, AC_SPAN);
  return (Sheet){data, width, rows * width + AC_LANES};
}
static inline int64_t sheet_floats(Sheet sheet) { return ALL_POINTS * sheet.point_stride; }
static inline Sheet sheet_after(Sheet sheet, int64_t sheets) {
  sheet.data += sheets * sheet_floats(sheet);
  return sheet;
}

// Some patches of a window, which are numbered row-major through all the images.
typedef struct {
  const AcWindow *window;
  int64_t first, count;
} Patches;

static inline int64_t patches_in(const AcWindow *w) {
  return w->images * ac_ceil_div(w->y.output, PATCH_OUTPUTS) *
         ac_ceil_div(w->x.output, PATCH_OUTPUTS);
}

typedef struct {
  int64_t first, end;
} Channels;

static inline Channels span_from(int64_t first, int64_t end) {
  return (Channels){first, ac_min(first + AC_SPAN, end)};
}

// These channels fill as many sheets as they need.
void ac_transform_inputs(Patches patches, Channels channels, const float *x,
                         const Prologue *prologue, Sheet to);
// One row of points, from a panel of [taps * channels, to.row_stride]. A row of each matrix is a
// channel here.
void ac_transform_filters(int row, const float *panel, int64_t channels, int64_t columns, Sheet to);

typedef struct {
  float *y;
  const float *bias, *residual;
  AcActivation activation;
} Results;
void ac_transform_results(Patches patches, Channels filters, Sheet from, const Results *results);

void ac_transform_gradients(Patches patches, Channels filters, const float *dy, Sheet to);
// Each tap of dw is its addend, which may be NULL, plus its share of the points.
typedef struct {
  float *dw[ALL_TAPS];
  const float *addends[ALL_TAPS];
  int64_t dw_stride, addend_stride; // from one channel to the next
} TapSums;
void ac_transform_to_taps(Sheet from, int64_t channels, int64_t columns, const TapSums *to);

#endif
