// Choices that were measured, to be made again in place of the cost model's.
//
// They name nodes, kernels and sizes, never a place in the cost model's ranking, so they keep their
// meaning when that changes. Each is checked before it is used.
#pragma once

#include "passes/search/search.h"

typedef struct {
  const char *node, *kernel;
} KernelChoice;

struct Tuning {
  StoredTiling tiling;
  int64_t staging, room; // as in a Strategy
  VECTOR(KernelChoice) kernels;
  KernelSizes sizes;
  EngineChoices engines;
};

// What the pipeline has to tell about tuning.
struct TuningReport {
  bool lists_candidates;     // set by the caller
  VECTOR(Tuning) candidates; // the plan's own, and then others that are worth timing
  int64_t most_arena;        // what any of them may take
  Words lapses;              // a sentence for each stored choice that was not followed
};

// The target with the stored kernels and sizes, for the passes that come after fusion.
const Target *tuning_target(Context *cx, const Target *target, const PipelineOptions *options);
// The stored strategy if it still applies and meets the limits. False otherwise.
bool tuning_strategy(Graph *graph, const Target *target, const PipelineOptions *options,
                     Strategy *out);
void tuning_report_unused_kernels(const Plan *plan, const PipelineOptions *options);
void tuning_list_candidates(Graph *graph, const Target *target, const PipelineOptions *options,
                            const Strategy *chosen);
