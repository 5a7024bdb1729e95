// The passes after the search, from tiling to offsets.
#include "passes/search/strategy.h"

#include "passes/memory/memory.h"
#include "passes/search/corrections.h"
#include "passes/stream/stream.h"

// All but the offsets. NULL once it is clear that the arena cannot be smaller than `bound`.
static Plan *lower_strategy(const Search *s, const Strategy *strategy, int64_t bound,
                            bool reuses_bytes) {
  Target *target = strategy->tiling.is_frugal ? target_without_luxuries(s->cx, s->target)
                                              : pool_copy(s->cx, s->target, 1, sizeof *target);
  Graph *graph = tiling_apply(&strategy->tiling, target);
  target->largest_held_table = strategy->staging;
  double ns = strategy->tiling.estimated_ns;
  if (strategy->staging)
    ns += split_large_weights(graph, target, strategy->staging, strategy->room);
  else
    target->fetches_few_rows = fetching_rows_is_free(graph, target, ns);
  // All is decided as if bytes were shared, so that without reuse only the offsets differ.
  const Placement *placement = schedule_and_place(choose_layouts(graph, target));
  if (placement->peak >= bound) return NULL;
  Plan *plan = lower_to_plan(reuses_bytes ? placement : place_apart(placement->layouts));
  plan->estimated_ns = ns;
  if (strategy->staging)
    plan->estimated_ns +=
        stream_weights(plan, (Streaming){strategy->room, s->options->reserved_bytes_a_step / 4,
                                         s->options->is_program});
  if (target->fetches_few_rows) lay_out_weights(plan);
  plan->reserved_bytes = s->options->reserved_bytes + plan->row_window_bytes +
                         s->options->reserved_bytes_a_step * plan->steps.count;
  return plan;
}

static void pack_strategy(const Search *s, const Strategy *strategy, Plan *plan,
                          bool reuses_bytes) {
  assign_offsets(plan, strategy->staging ? 0 : s->options->extra_workspace, reuses_bytes);
}

Plan *plan_strategy(const Search *s, const Strategy *strategy, bool reuses_bytes) {
  Plan *plan = lower_strategy(s, strategy, INT64_MAX, reuses_bytes);
  pack_strategy(s, strategy, plan, reuses_bytes);
  if (graph_trains(plan->graph)) assign_categories(plan);
  return plan;
}

static Trial trial_of(Strategy strategy, const Plan *plan) {
  return (Trial){strategy,
                 .total = plan_total_bytes(plan),
                 .arena = plan->arena_bytes,
                 .ports = plan_port_bytes(plan),
                 .fixed = plan_port_bytes(plan) + plan->reserved_bytes,
                 .weights = plan->weight_bytes,
                 .resident = plan->resident_bytes,
                 .product_weights = product_weight_bytes(plan),
                 .ns = plan->estimated_ns};
}

Trial strategy_try_below(const Search *s, Strategy strategy, Limits bounds) {
  context_show_progress(s->cx, "trying plans", ++s->cx->plans_tried, 0);
  context_stop_if_asked(s->cx);
  const PoolMark mark = pool_mark(s->cx);
  Plan *plan = lower_strategy(s, &strategy, bounds.arena, true);
  Trial trial = {strategy, INT64_MAX, INT64_MAX};
  if (plan) {
    Plan least = *plan;
    least.arena_bytes = least_arena_bytes(plan);
    trial = trial_of(strategy, &least);
  }
  if (plan && trial.total < bounds.total && trial.arena < bounds.arena) {
    pack_strategy(s, &strategy, plan, true);
    trial = trial_of(strategy, plan);
    trial.is_packed = true;
  }
  pool_rewind(s->cx, mark);
  return trial;
}

Trial strategy_try(const Search *s, Strategy strategy) {
  return strategy_try_below(s, strategy, (Limits){INT64_MAX, INT64_MAX});
}

Limits limits_of(const PipelineOptions *o) {
  return (Limits){o->limits_total && o->budget != BUDGET_SMALLEST ? o->budget : INT64_MAX,
                  o->limits_arena && o->max_arena != ARENA_SMALLEST ? o->max_arena : INT64_MAX};
}

Tradeoff trial_as_tradeoff(const Search *s, const Trial *trial) {
  const Tiling *tiling = &trial->strategy.tiling;
  return (Tradeoff){.arena_bytes = trial->arena,
                    .estimated_ns =
                        corrected_ns(s->target, s->options->corrections, tiling, trial->ns),
                    .tiled_chains = tiling->cuts.count,
                    .recomputes = tiling->recomputes,
                    .resident_bytes = trial->resident,
                    .streamed_bytes = trial->weights - trial->resident,
                    .total_bytes = trial->total};
}
