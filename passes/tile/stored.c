// A Tiling apart from its graph, and the checks that let it be applied to a graph again.
#include "passes/tile/chain.h"
#include "passes/tile/ladder.h"

#include <string.h>

static StoredCuts store_cuts(const Graph *graph, Cuts cuts, const Target *target) {
  const Sequences sequences = sequences_of(graph_clone(graph), target);
  StoredCuts stored = {0};
  for (int i = 0; i < cuts.count; i++) {
    const Cut cut = cuts.items[i];
    const Task *tasks = sequences.items[cut.region]->tasks.items;
    PUSH(graph->cx, &stored,
         (StoredCut){cut, node_name(tasks[cut.first].node), node_name(tasks[cut.last].node)});
  }
  return stored;
}

StoredTiling tiling_store(const Tiling *tiling, const Target *target) {
  const Panes *panes = tiling->panes;
  return (StoredTiling){tiling->variant,
                        panes ? store_cuts(panes->graph, panes->cuts, target) : (StoredCuts){0},
                        store_cuts(tiling->graph, tiling->cuts, target), tiling->is_frugal};
}

// Grows `chain` to the cut, which must end before the chain's last one began.
static bool restore_chain(Chain *chain, const StoredCut *stored) {
  const Cut cut = stored->cut;
  const int end = chain->members ? chain->cut.first : chain->sequence->tasks.count;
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

static const char *restore_cuts(Graph *graph, const Target *target, StoredCuts stored,
                                Tiling *out) {
  Context *cx = graph->cx;
  *out = tiling_none(graph, target);
  const Sequences sequences = sequences_of(graph, target);
  Chain *chains = NEW_ARRAY(cx, Chain, sequences.count);
  for (int i = 0; i < stored.count; i++) {
    const StoredCut *cut = &stored.items[i];
    const int region = cut->cut.region;
    Chain *chain = region < sequences.count ? &chains[region] : NULL;
    if (chain && !chain->sequence) *chain = chain_new(sequences.items[region]);
    if (!chain || !restore_chain(chain, cut))
      return pool_format(cx, "the nodes from '%s' to '%s' cannot be cut as it says",
                         quote_for_terminal(cx, cut->first_name),
                         quote_for_terminal(cx, cut->last_name));
    PUSH(cx, &out->cuts, cut->cut);
    out->estimated_ns += chain_estimate(chain).ns - chain->untiled.ns;
  }
  return NULL;
}

const char *tiling_restore(Graph *graph, const Target *target, const StoredTiling *stored,
                           Tiling *out) {
  if (stored->is_frugal) target = target_without_luxuries(graph->cx, target);
  const Variant variant = {stored->variant, variant_rebuild(graph, target, stored->variant)};
  if (!(graph = variant.graph)) return "what it recomputes cannot be recomputed";
  const Panes *panes = NULL;
  if (stored->panes.count) {
    const char *obstacle = restore_cuts(graph, target, stored->panes, out);
    if (obstacle) return obstacle;
    panes = pool_copy(graph->cx, &(Panes){graph, out->cuts}, 1, sizeof *panes);
    graph = tiling_apply(out, target);
  }
  const char *obstacle = restore_cuts(graph, target, stored->cuts, out);
  out->variant = variant.number;
  out->recomputes = variant_recomputes(variant);
  out->panes = panes;
  return obstacle;
}
