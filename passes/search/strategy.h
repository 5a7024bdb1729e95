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

// What the searches share.
typedef struct {
  Context *cx;
  const Target *target;
  const PipelineOptions *options;
} Search;

// Plans a copy of the strategy's graph.
Plan *plan_strategy(const Search *s, const Strategy *strategy, bool reuses_bytes);

// The figures of a plan that was made and thrown away.
typedef struct {
  Strategy strategy;
  int64_t total, arena;
  int64_t ports, fixed; // the io and the states; and those with what is reserved
  int64_t weights, resident, product_weights;
  double ns;
  bool is_packed; // if not, the arena is its live peak, which packing may raise
} Trial;

// INT64_MAX where there is none.
typedef struct {
  int64_t total, arena;
} Limits;

Trial strategy_try(const Search *s, Strategy strategy);
// Packs only a plan that may come out below both bounds. One that is hopeless by its arena may be
// given up sooner still, and then its arena and total are INT64_MAX.
Trial strategy_try_below(const Search *s, Strategy strategy, Limits bounds);

Limits limits_of(const PipelineOptions *options); // those that are sizes
static inline bool trial_fits(const Trial *trial, Limits limits) {
  return trial->total <= limits.total && trial->arena <= limits.arena;
}
Tradeoff trial_as_tradeoff(const Search *s, const Trial *trial);

// Fails with STATUS_LIMIT_MISSED: the step and the tensors at the peak of `smallest`, and each of
// the limits that it passes, as a flag with the size that it needs.
_Noreturn void search_refuse(const Search *s, const Trial *smallest, Limits limits);
