#include "passes/recompute/recompute.h"

#include "passes/recompute/ladder.h"
#include "passes/recompute/repeat.h"

enum { MOST_HALVINGS = 3 };

Variants variants_list(Graph *graph, const Target *target) {
  if (graph_trains(graph)) return step_variants(graph, target, context_enabled(graph->cx, "tile"));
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
  if (graph_trains(graph)) return step_variant_rebuild(graph, target, number);
  if (number < 0 || number > VARIANT_RECOMPUTED + MOST_HALVINGS) return NULL;
  Graph *deferred = graph_clone(graph);
  const bool defers = defer_queries(deferred, target);
  if (number == VARIANT_DEFERRED) return defers ? deferred : NULL;
  Graph *recomputed = graph_clone(deferred);
  return recompute_long_lived(recomputed, target, number - VARIANT_RECOMPUTED) ? recomputed : NULL;
}
