// The passes after the search, from tiling to offsets.
#include "passes/search/strategy.h"

#include "passes/memory/memory.h"
#include "passes/stream/stream.h"

Plan *plan_strategy(const Strategy *strategy, const Target *target, const PipelineOptions *options,
                    int64_t bound, bool reuses_bytes) {
  Graph *graph = tiling_apply(&strategy->tiling, target);
  if (strategy->staging) {
    Target *streaming = pool_copy(graph->cx, target, 1, sizeof *target);
    streaming->largest_held_table = strategy->staging;
    target = streaming;
    split_large_weights(graph, strategy->staging, strategy->room);
  }
  // All is decided as if bytes were shared, so that without reuse only the offsets differ.
  const Placement *placement = schedule_and_place(choose_layouts(graph, target));
  if (placement->peak >= bound) return NULL;
  Plan *plan = lower_to_plan(reuses_bytes ? placement : place_apart(placement->layouts));
  plan->estimated_ns = strategy->tiling.estimated_ns;
  if (strategy->staging)
    plan->estimated_ns +=
        stream_weights(plan, strategy->room) / target->speeds.streamed_bytes_per_ns;
  assign_offsets(plan, strategy->staging ? 0 : options->extra_workspace, reuses_bytes);
  plan->reserved_bytes =
      options->reserved_bytes + options->reserved_bytes_a_step * plan->steps.count;
  return plan;
}

Trial strategy_try(const Search *s, Strategy strategy, int64_t bound) {
  context_stop_if_asked(s->cx);
  const PoolMark mark = pool_mark(s->cx);
  const Plan *plan = plan_strategy(&strategy, s->target, s->options, bound, true);
  Trial trial = {strategy, INT64_MAX, INT64_MAX};
  if (plan) {
    trial.arena = plan->arena_bytes;
    trial.fixed = checked_add(s->cx, plan->io_bytes, plan->reserved_bytes);
    trial.weights = plan->weight_bytes;
    trial.resident = plan->resident_bytes;
    trial.total = checked_add(s->cx, trial.fixed, checked_add(s->cx, trial.arena, trial.resident));
    trial.ns = plan->estimated_ns;
  }
  pool_rewind(s->cx, mark);
  return trial;
}

Limits limits_of(const PipelineOptions *o) {
  return (Limits){o->limits_total && o->budget != BUDGET_SMALLEST ? o->budget : INT64_MAX,
                  o->limits_arena && o->max_arena != ARENA_SMALLEST ? o->max_arena : INT64_MAX};
}

Tradeoff trial_as_tradeoff(const Trial *trial) {
  const Tiling *tiling = &trial->strategy.tiling;
  return (Tradeoff){.arena_bytes = trial->arena,
                    .estimated_ns = trial->ns,
                    .tiled_chains = tiling->cuts.count,
                    .recomputes = tiling->recomputes,
                    .resident_bytes = trial->resident,
                    .streamed_bytes = trial->weights - trial->resident,
                    .total_bytes = trial->total};
}
