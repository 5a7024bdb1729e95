// What one machine was measured to make of the cost model. Corrections change estimates, and guide
// the tuner, but no pass decides by them: the plan that was timed is the plan that is built.
#pragma once

#include "passes/search/strategy.h"

// Those before FIGURE_LOADING stand for the Speeds of the same names.
typedef enum {
  FIGURE_MACS,
  FIGURE_BYTE_MACS,
  FIGURE_OPERATIONS,
  FIGURE_STEP,
  FIGURE_ROWS_AT_ONCE,
  FIGURE_NEAR_BYTES,
  FIGURE_FAR_BYTES,
  FIGURE_NEAR_RATE,
  FIGURE_FAR_RATE,
  FIGURE_MEMORY_RATE,
  FIGURE_LOADING, // a factor on the time that streaming adds
  FIGURE_SIZES,   // and one on all the time, where the tuning's sizes and engines are in use
  FIGURE_COUNT
} Figure;
extern const char *const figure_names[FIGURE_COUNT];
static const double LEAST_FIGURE = 1e-3, LARGEST_FIGURE = 1e12;

struct Corrections {
  double figures[FIGURE_COUNT]; // 0 for one that was not measured
  KernelCosts costs;            // none where nothing was
};

// The figures that leave `speeds` as they are.
Corrections corrections_none(const Speeds *speeds);
Speeds corrected_speeds(const Speeds *usual, const Corrections *corrections);
// The estimate of a plan that the usual model puts at `ns`. `corrections` may be NULL.
double corrected_ns(const Target *target, const Corrections *corrections, const Tiling *tiling,
                    double ns);
