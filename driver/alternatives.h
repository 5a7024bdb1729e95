// The plans that were not chosen, for the reports to set beside the one that was.
#pragma once

#include "passes/pipeline.h"

// In the order in which they are turned on.
typedef enum {
  TECHNIQUE_SHARING,
  TECHNIQUE_FUSION,
  TECHNIQUE_SCHEDULING,
  TECHNIQUE_TILING,
  TECHNIQUE_COUNT
} Technique;

typedef struct {
  // The arena with only the techniques before each one. Unknown if one of them cannot be planned.
  int64_t arena_before[TECHNIQUE_COUNT];
  bool knows_savings;
  Tradeoffs tradeoffs; // empty unless asked for
} Alternatives;

// `graph` is as imported, and stays so. The limits of `options` are ignored. A huge graph gets
// none.
Alternatives alternatives_plan(Graph *graph, const Target *target, const PipelineOptions *options,
                               bool lists_tradeoffs);

typedef struct {
  const char *name;
  int64_t bytes; // negative where the arena grew
} Saving;

// The savings add up to the difference between the first arena and that of `chosen`.
Saving alternatives_saving(const Alternatives *alternatives, const Plan *chosen,
                           Technique technique);
