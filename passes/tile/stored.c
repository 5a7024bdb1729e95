// A Tiling apart from its graph, and the checks that let it be applied to a graph again.
#include "passes/tile/chain.h"

#include <string.h>

StoredTiling tiling_store(const Tiling *tiling, const Target *target) {
  Context *cx = tiling->graph->cx;
  const Task *tasks = sequence_new(graph_clone(tiling->graph), target).tasks.items;
  StoredTiling stored = {tiling->variant};
  for (int i = 0; i < tiling->cuts.count; i++) {
    const Cut cut = tiling->cuts.items[i];
    PUSH(cx, &stored.cuts,
         (StoredCut){cut, node_name(tasks[cut.first].node), node_name(tasks[cut.last].node)});
  }
  return stored;
}

// Grows `chain` to the cut, which must end before the task `end`.
static bool restore_chain(Chain *chain, const StoredCut *stored, int end) {
  const Cut cut = stored->cut;
  if (cut.first < 0 || cut.first > cut.last || cut.last >= end || cut.axis < 0 ||
      cut.axis >= CUT_AXES)
    return false;
  const Task *tasks = chain->sequence->tasks.items, *last = &tasks[cut.last];
  if (strcmp(node_name(tasks[cut.first].node), stored->first_name) != 0 ||
      strcmp(node_name(last->node), stored->last_name) != 0 || !last->links[cut.axis] ||
      last->last_reader <= cut.last || cut.rows < 1 || cut.rows >= last->rows[cut.axis])
    return false;
  return chain_grow_to(chain, cut) && chain_unrolled_trips(chain) <= MOST_UNROLLED_AT_ALL;
}

const char *tiling_restore(Graph *graph, const Target *target, const StoredTiling *stored,
                           Tiling *out) {
  Context *cx = graph->cx;
  graph = variant_rebuild(graph, target, stored->variant);
  if (!graph) return "what it recomputes cannot be recomputed";
  *out = tiling_none(graph, target);
  out->variant = stored->variant;
  out->recomputes = stored->variant != VARIANT_NONE;
  const Sequence sequence = sequence_new(graph, target);
  Chain chain = chain_new(&sequence);
  for (int i = 0, end = sequence.tasks.count; i < stored->cuts.count; i++) {
    const StoredCut *cut = &stored->cuts.items[i];
    if (!restore_chain(&chain, cut, end))
      return pool_format(cx, "the nodes from '%s' to '%s' cannot be cut as it says",
                         quote_for_terminal(cx, cut->first_name),
                         quote_for_terminal(cx, cut->last_name));
    PUSH(cx, &out->cuts, cut->cut);
    out->estimated_ns += chain_estimate(&chain).ns - chain.untiled.ns;
    end = cut->cut.first;
  }
  return NULL;
}
