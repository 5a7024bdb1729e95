// Choices that were measured, to be made again in place of the cost model's.
//
// They name nodes, kernels and sizes, never a place in the cost model's ranking, so they keep their
// meaning when that changes. Each is checked before it is used.
#pragma once

#include "passes/search/corrections.h"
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
  Corrections corrections;
};

typedef struct Workshop Workshop; // see workshop.h

// What the pipeline has to tell about tuning.
struct TuningReport {
  bool opens_workshop; // set by the caller
  Workshop *workshop;
  Words lapses; // a sentence for each stored choice that was not followed
};

// The target with the stored kernels and sizes, for the passes that come after fusion.
const Target *tuning_target(Context *cx, const Target *target, const Tuning *tuning);
// The stored strategy if it still applies and meets the limits. False otherwise.
bool tuning_strategy(Graph *graph, const Target *target, const PipelineOptions *options,
                     Strategy *out);
void tuning_report_unused_choices(const Plan *plan, const PipelineOptions *options);
