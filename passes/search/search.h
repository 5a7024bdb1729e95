// Chooses how to meet a memory limit, by planning the promising ways for real.
#pragma once

#include "passes/search/alternatives.h"
#include "passes/search/options.h"
#include "passes/tile/tile.h"

// Everything that the search decides. From here to a Plan is a pure function that reads no weights.
struct Strategy {
  Tiling tiling;
  int64_t window; // how large a streamed weight may be before it is cut up; 0 streams nothing
  int64_t room;   // for the arena and the resident weights, when streaming
};

Strategy search_strategy(Graph *graph, const Target *target, const PipelineOptions *options);
Tradeoffs search_tradeoffs(Graph *graph, const Target *target, const PipelineOptions *options);

// Plans a copy of the strategy's graph. Unless `bound` is INT64_MAX, it may give up and return NULL
// once it is clear that the arena cannot be smaller than that.
Plan *plan_strategy(const Strategy *strategy, const Target *target, const PipelineOptions *options,
                    int64_t bound, bool reuses_bytes);

// What the two kinds of limit share.
typedef struct {
  Context *cx;
  const Target *target;
  const PipelineOptions *options;
} Search;

// The default tiling, and then all that are meant to be smaller, fastest first.
Tilings search_candidates(const Search *s, Graph *graph);
// Fastest first, leaving out those that a faster one clearly beats in memory too.
Tilings search_rank(Context *cx, Tilings all);
bool search_plan_fits(const Search *s, const Plan *plan); // within each limit that is a size
// Makes the strategy stream as much as the budget needs. False if that is not enough.
bool search_stream(const Search *s, Strategy *strategy);
Strategy search_within_budget(const Search *s, Graph *graph);
// Fails with the step and the tensors at the peak, and `flag` with the size that would work.
_Noreturn void search_refuse(const Search *s, const Plan *smallest, const char *flag, int64_t asked,
                             int64_t works);
