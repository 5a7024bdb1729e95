// What the passes are asked for, above all the limits that the search has to meet.
#pragma once

#include "base/words.h"
#include "passes/train/options.h"

#define WORKSPACE_FAST INT64_MAX
#define ARENA_SMALLEST (-1)  // within three times the default plan's estimated time
#define BUDGET_SMALLEST (-1) // the smallest that works, however slow

typedef struct Strategy Strategy; // see strategy.h
typedef struct Tuning Tuning;     // see tuning.h
typedef struct TuningReport TuningReport;
typedef struct Corrections Corrections; // see corrections.h

typedef struct {
  int64_t extra_workspace; // how far kernels may raise the peak: 0, a size, or WORKSPACE_FAST
  bool limits_arena;
  int64_t max_arena; // a size, or ARENA_SMALLEST
  bool limits_total;
  // For the arena, the io, the resident weights and what is reserved: a size, or BUDGET_SMALLEST.
  int64_t budget;
  int64_t reserved_bytes,
      reserved_bytes_a_step; // under a budget, for the program and its libraries
  bool is_program; // on the CPU: the budget is for its resident peak, and it maps its weights
  const char *dump_after;         // a pass whose result is printed to the log, "all", or NULL
  const Tuning *tuning;           // or NULL
  TuningReport *tuning_report;    // filled anew by each run; may be NULL only without a tuning
  const Corrections *corrections; // for the estimates of trade-offs, or NULL
  TrainingOptions training;
} PipelineOptions;

// For the same program, with no limit and no tuning.
static inline PipelineOptions options_unlimited(const PipelineOptions *options) {
  return (PipelineOptions){options->extra_workspace, .training = options->training};
}
