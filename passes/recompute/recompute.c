#include "passes/recompute/recompute.h"

#include "passes/loosen/loosen.h"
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

static void add_recomputed(Variants *variants, Variant base, const Target *target) {
  Context *cx = base.graph->cx;
  PoolMark mark = pool_mark(cx);
  Graph *deferred = graph_clone(base.graph);
  if (defer_queries(deferred, target)) {
    PUSH(cx, variants, (Variant){base.number + VARIANT_DEFERRED, deferred});
  } else {
    pool_rewind(cx, mark);
    deferred = base.graph;
  }
  for (int halvings = 0, node_count = 0; halvings <= MOST_HALVINGS; halvings++) {
    mark = pool_mark(cx);
    Graph *recomputed = graph_clone(deferred);
    const bool has_any = recompute_long_lived(recomputed, target, halvings);
    if (has_any && recomputed->node_count != node_count) {
      node_count = recomputed->node_count;
      PUSH(cx, variants, (Variant){base.number + VARIANT_RECOMPUTED + halvings, recomputed});
    } else {
      pool_rewind(cx, mark);
    }
    if (!has_any) return;
  }
}

Variants variants_list(Graph *graph, const Target *target) {
  const bool recomputes = context_enabled(graph->cx, "recompute");
  if (graph_trains(graph)) return recomputes ? training_variants(graph, target) : (Variants){0};
  Variants variants = {0};
  Variant base = {VARIANT_LOOSENED, graph_clone(graph)};
  if (loosen(base.graph, target))
    PUSH(graph->cx, &variants, base);
  else
    base = (Variant){VARIANT_NONE, graph};
  if (recomputes) add_recomputed(&variants, base, target);
  return variants;
}

Variants variants_unloosened(Graph *graph, const Target *target) {
  Variants variants = {0};
  if (context_enabled(graph->cx, "recompute"))
    add_recomputed(&variants, (Variant){VARIANT_NONE, graph}, target);
  return variants;
}

Graph *variant_rebuild(Graph *graph, const Target *target, int number) {
  if (number == VARIANT_NONE) return graph;
  if (graph_trains(graph)) return training_variant(graph, target, number);
  const int repeats = number % VARIANT_LOOSENED;
  if (number < 0 || number >= 2 * VARIANT_LOOSENED || repeats > VARIANT_RECOMPUTED + MOST_HALVINGS)
    return NULL;
  graph = graph_clone(graph);
  if (number >= VARIANT_LOOSENED && !loosen(graph, target)) return NULL;
  if (repeats == VARIANT_NONE) return graph;
  const bool defers = defer_queries(graph, target);
  if (repeats == VARIANT_DEFERRED) return defers ? graph : NULL;
  graph = graph_clone(graph);
  return recompute_long_lived(graph, target, repeats - VARIANT_RECOMPUTED) ? graph : NULL;
}

bool variant_recomputes(Variant variant) {
  return variant.number != VARIANT_NONE && variant.number != VARIANT_LOOSENED;
}
