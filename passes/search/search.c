#include "passes/search/search.h"

#include "passes/search/arena.h"
#include "passes/search/budget.h"

Strategy search_strategy(Graph *graph, const Target *target, const PipelineOptions *options) {
  const Search s = {graph->cx, target, options};
  if (!options->limits_total)
    return (Strategy){options->limits_arena ? arena_search(&s, graph, options->max_arena)
                                            : arena_default_tiling(&s, graph)};
  BudgetSearch *search = budget_open(&s, graph);
  const int64_t budget =
      options->budget == BUDGET_SMALLEST ? budget_smallest(search) : options->budget;
  Trial found;
  if (!budget_find(search, budget, &found)) budget_refuse(search, budget);
  return found.strategy;
}
