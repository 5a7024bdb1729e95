#include "passes/recompute/recompute.h"

#include "passes/recompute/ladder.h"
#include "passes/recompute/repeat.h"

enum { MOST_HALVINGS = 3 };

static Variants training_variants(Graph *graph, const Target *target) {
  const bool tiles = context_enabled(graph->cx, "tile");
  Variants variants = step_variants(graph, target, tiles);
  Graph *late = graph_clone(graph);
  if (!tiles || !defer_large_gradient(late, target)) return variants;
  PUSH(graph->cx, &variants, (Variant){VARIANT_LATE_GRADIENT, late});
  const Variants rungs = step_variants(late, target, true);
  for (int i = 0; i < rungs.count; i++)
    PUSH(graph->cx, &variants,
         (Variant){VARIANT_LATE_GRADIENT + rungs.items[i].number, rungs.items[i].graph});
  return variants;
}

static Graph *training_variant(Graph *graph, const Target *target, int number) {
  if (number < VARIANT_LATE_GRADIENT) return step_variant_rebuild(graph, target, number);
  Graph *late = graph_clone(graph);
  if (!defer_large_gradient(late, target)) return NULL;
  number -= VARIANT_LATE_GRADIENT;
  return number == VARIANT_NONE ? late : step_variant_rebuild(late, target, number);
}

Variants variants_list(Graph *graph, const Target *target) {
  if (graph_trains(graph)) return training_variants(graph, target);
  Variants variants = {0};
  Graph *deferred = graph_clone(graph);
  if (defer_queries(deferred, target))
    PUSH(graph->cx, &variants, (Variant){VARIANT_DEFERRED, deferred});
  for (int halvings = 0, node_count = 0; halvings <= MOST_HALVINGS; halvings++) {
    Graph *recomputed = graph_clone(deferred);
    if (!recompute_long_lived(recomputed, target, halvings) || recomputed->node_count == node_count)
      continue;
    node_count = recomputed->node_count;
    PUSH(graph->cx, &variants, (Variant){VARIANT_RECOMPUTED + halvings, recomputed});
  }
  return variants;
}

Graph *variant_rebuild(Graph *graph, const Target *target, int number) {
  if (number == VARIANT_NONE) return graph;
  if (graph_trains(graph)) return training_variant(graph, target, number);
  if (number < 0 || number > VARIANT_RECOMPUTED + MOST_HALVINGS) return NULL;
  Graph *deferred = graph_clone(graph);
  const bool defers = defer_queries(deferred, target);
  if (number == VARIANT_DEFERRED) return defers ? deferred : NULL;
  Graph *recomputed = graph_clone(deferred);
  return recompute_long_lived(recomputed, target, number - VARIANT_RECOMPUTED) ? recomputed : NULL;
}
