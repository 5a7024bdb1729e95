// The passes after the search, from tiling to packing.
#include "passes/memory/memory.h"
#include "passes/search/search.h"
#include "passes/stream/stream.h"

Plan *plan_strategy(const Strategy *strategy, const Target *target, const PipelineOptions *options,
                    int64_t bound, bool reuses_bytes) {
  Graph *graph = tiling_apply(&strategy->tiling, target);
  if (strategy->window) {
    Target *streaming = pool_copy(graph->cx, target, 1, sizeof *target);
    streaming->largest_held_table = strategy->window;
    target = streaming;
    split_large_weights(graph, strategy->window, strategy->room);
  }
  // All is decided as if bytes were shared, so that without reuse only the offsets differ.
  const Placement *placement = schedule_and_place(choose_layouts(graph, target));
  if (placement->peak >= bound) return NULL;
  Plan *plan = lower_to_plan(reuses_bytes ? placement : place_apart(placement->layouts));
  plan->estimated_ns = strategy->tiling.estimated_ns;
  if (strategy->window)
    plan->estimated_ns +=
        stream_weights(plan, strategy->room) / target->speeds.streamed_bytes_per_ns;
  pack_arena(plan, strategy->window ? 0 : options->extra_workspace, reuses_bytes);
  if (options->limits_total)
    plan->reserved_bytes =
        options->reserved_bytes + options->reserved_bytes_a_step * plan->steps.count;
  return plan;
}
