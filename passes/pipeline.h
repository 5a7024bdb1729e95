// From an imported Graph to a verified Plan.
#pragma once

#include "passes/search/alternatives.h"

#define WORKSPACE_FAST INT64_MAX
#define ARENA_SMALLEST (-1) // within three times the default plan's estimated time
#define BUDGET_SMALLEST (-1)

// See passes/search/tuning.h.
typedef struct Tuning Tuning;
typedef struct TuningReport TuningReport;

typedef struct {
  int64_t extra_workspace; // how far kernels may raise the peak: 0, a size, or WORKSPACE_FAST
  bool limits_arena;
  int64_t max_arena; // a size, or ARENA_SMALLEST
  bool limits_total;
  int64_t budget; // for the arena, the io, the resident weights and what is reserved
  int64_t reserved_bytes, reserved_bytes_a_step; // for the program itself and its libraries
  const char *dump_after;      // a pass whose result is printed to the log, "all", or NULL
  const Tuning *tuning;        // or NULL
  TuningReport *tuning_report; // filled anew by each run; may be NULL only without a tuning
} PipelineOptions;

// Rewrites `graph` in place. Fails with STATUS_LIMIT_MISSED when no plan fits.
Plan *pipeline_run(Graph *graph, const Target *target, const PipelineOptions *options);

// The plans that --max-arena chooses among, each smaller and slower than the last.
Tradeoffs pipeline_tradeoffs(Graph *graph, const Target *target, const PipelineOptions *options);

typedef VECTOR(const char *) Names;
Names pipeline_pass_names(Context *cx);   // what --dump-ir takes
Names pipeline_switch_names(Context *cx); // what --disable takes, besides the back ends' own
