// A way to plan a graph, and what it comes to.
#pragma once

#include "ir/plan.h"
#include "passes/search/alternatives.h"
#include "passes/search/options.h"
#include "passes/tile/tile.h"

// Everything that the search decides. From here to a Plan is a pure function that reads no weights.
struct Strategy {
  Tiling tiling;
  int64_t staging; // how large a streamed weight may be before it is cut up; 0 streams nothing
  int64_t room;    // for the arena and the resident weights, when streaming
};

// Plans a copy of the strategy's graph. Unless `bound` is INT64_MAX, it may give up and return NULL
// once it is clear that the arena cannot be smaller than that.
Plan *plan_strategy(const Strategy *strategy, const Target *target, const PipelineOptions *options,
                    int64_t bound, bool reuses_bytes);

// What the searches share.
typedef struct {
  Context *cx;
  const Target *target;
  const PipelineOptions *options;
} Search;

// The figures of a plan that was made and thrown away.
typedef struct {
  Strategy strategy;
  int64_t total, arena;
  int64_t fixed; // the io, and what is reserved
  int64_t weights, resident;
  double ns;
} Trial;

// If planning gives up at `bound`, the arena and the total are INT64_MAX.
Trial strategy_try(const Search *s, Strategy strategy, int64_t bound);

// INT64_MAX where there is none.
typedef struct {
  int64_t total, arena;
} Limits;

Limits limits_of(const PipelineOptions *options); // those that are sizes
static inline bool trial_fits(const Trial *trial, Limits limits) {
  return trial->total <= limits.total && trial->arena <= limits.arena;
}
Tradeoff trial_as_tradeoff(const Trial *trial);

// Fails with STATUS_LIMIT_MISSED: the step and the tensors at the peak of `smallest`, and each of
// the limits that it passes, as a flag with the size that it needs.
_Noreturn void search_refuse(const Search *s, const Trial *smallest, Limits limits);
