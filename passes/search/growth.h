// How a model's memory depends on each size that varies, for the reports. Every figure is that of a
// real plan, made with the size's range ending elsewhere and the other ranges as they were given.
#pragma once

#include "ir/extent.h"

enum { MOST_GROWTH_POINTS = 4 };

typedef struct {
  int64_t largest; // where the range ends
  int64_t arena_bytes, io_bytes;
  int64_t carried_bytes; // which are among the io_bytes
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
  // Of a state's length.
  SymbolList followers; // dimensions that must equal it after a run, whose ranges end with its own
  bool is_capacity; // it was fitted to a budget, and `largest_that_fits` lets the weights stream
  int64_t largest_resident; // with all the weights resident; 0 if none fits
} Growth;
typedef VECTOR(Growth) Growths;
