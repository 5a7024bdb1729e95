// The plans that were not chosen, for the reports to set beside the one that was.
#pragma once

#include "ir/plan.h"

// One plan that a limit can choose.
typedef struct {
  int64_t arena_bytes;
  double estimated_ns;
  int tiled_chains;
  bool recomputes, is_default;
  int64_t resident_bytes, streamed_bytes; // of the weights: held in memory, and not
  int64_t total_bytes;            // all that --budget counts; in `budgets`, the limit to give
  bool drops_cudnn, drops_cublas; // for want of room; the estimate knows nothing of either
} Tradeoff;
typedef VECTOR(Tradeoff) Tradeoffs;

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
  // Each is smaller and slower than the last. Both are empty unless asked for.
  Tradeoffs tradeoffs; // what --max-arena chooses among, by `arena_bytes`
  Tradeoffs budgets;   // what --budget chooses among, by `total_bytes`
} Alternatives;

typedef struct {
  const char *name;
  int64_t bytes; // negative where the arena grew
} Saving;

// The savings add up to the difference between the first arena and that of `chosen`.
Saving alternatives_saving(const Alternatives *alternatives, const Plan *chosen,
                           Technique technique);
