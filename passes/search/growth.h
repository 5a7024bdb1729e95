// How a model's memory depends on each size that varies, for the reports. Every figure is that of a
// real plan, made with the size's range ending elsewhere and the other ranges as they were given.
#pragma once

#include "ir/extent.h"

enum { MOST_GROWTH_POINTS = 4 };

typedef struct {
  int64_t largest; // where the range ends
  int64_t arena_bytes, io_bytes;
} GrowthPoint;

// What keeps a range from ending any later.
typedef enum {
  FIT_UNASKED, // no limit was given as a number
  FIT_NONE,    // even its least size does not fit
  FIT_LIMIT,
  FIT_MODEL,  // the model itself takes no more
  FIT_SEARCH, // nothing: larger sizes were not tried
} FitKind;

typedef struct {
  const Symbol *symbol;
  bool is_pinned; // by --dim NAME=N: the symbol is then in no graph, and each plan is pinned too
  GrowthPoint points[MOST_GROWTH_POINTS]; // rising
  int point_count;
  FitKind fit;
  int64_t largest_that_fits;
} Growth;
typedef VECTOR(Growth) Growths;
