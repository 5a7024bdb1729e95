// Lists the tilings of a graph, and applies one. There is a ladder (see ladder.c) for each variant
// of the graph, and more for the smallest of them in two dimensions.
#include "passes/rewrite/rewrite.h"
#include "passes/tile/chain.h"
#include "passes/tile/ladder.h"
#include "passes/tile/panes.h"

#include <math.h>

static const double LEAST_PANES_COST = 1.01; // as a ratio to the graph untiled

Tiling tiling_none(Graph *graph, const Target *target) {
  return ladder_new(graph, target, UNTILED).items[0];
}

// Returns its last rung.
static Tiling add_ladder(Tilings *all, Variant variant, const Panes *panes, const Target *target,
                         bool thorough) {
  const Tilings ladder = ladder_new(variant.graph, target, thorough ? ALL_CHAINS : USUAL_CHAINS);
  // As with any chain, what panes gain by staying in the cache is too unsure to count.
  const double least_ns = panes ? all->items[0].estimated_ns * LEAST_PANES_COST : 0;
  for (int i = 0; i < ladder.count; i++) {
    Tiling tiling = ladder.items[i];
    tiling.estimated_ns += fmax(least_ns - ladder.items[0].estimated_ns, 0);
    tiling.variant = variant.number;
    tiling.recomputes = variant_recomputes(variant) || (panes && panes->overlap);
    tiling.panes = panes;
    PUSH(variant.graph->cx, all, tiling);
  }
  return all->items[all->count - 1];
}

Tilings tilings_of_variant(Variant variant, const Target *target) {
  Tilings tilings = {0};
  add_ladder(&tilings, variant, NULL, target, false);
  return tilings;
}

// Returns the lowest peak that it reaches, or INT64_MAX if there are no such panes.
static int64_t add_ladder_of_panes(Tilings *all, const Tiling *tiling, int64_t count,
                                   const Target *target, bool thorough) {
  const Panes *panes = panes_for(tiling, target, count);
  if (!panes) return INT64_MAX;
  Graph *graph = tiling_apply(&(Tiling){panes->graph, .cuts = panes->cuts}, target);
  return add_ladder(all, (Variant){tiling->variant, graph}, panes, target, thorough).estimated_peak;
}

// Ever more panes, for as long as that helps.
static void add_ladders_of_panes(Tilings *all, Tiling smallest, const Target *target,
                                 bool thorough) {
  enum { MOST_PANES = 64 };
  int64_t peak = add_ladder_of_panes(all, &smallest, 2, target, thorough);
  if (!thorough) return;
  for (int64_t count = 4; count <= MOST_PANES; count *= 2) {
    const int64_t reached = add_ladder_of_panes(all, &smallest, count, target, true);
    if (reached > peak - peak / 10 && peak < INT64_MAX) break;
    peak = reached;
  }
  add_ladder_of_panes(all, &smallest, AS_ITS_BANDS, target, true);
}

Tilings tilings_frugal(Graph *graph, const Target *target) {
  target = target_without_luxuries(graph->cx, target);
  Variants variants = variants_unloosened(graph, target);
  PUSH(graph->cx, &variants, (Variant){VARIANT_NONE, graph});
  Tilings all = {0};
  for (int i = 0; i < variants.count; i++) {
    const Variant variant = variants.items[i];
    const Tilings ladder = ladder_new(variant.graph, target, PLAIN_CHAINS);
    for (int k = 0; k < ladder.count; k++) {
      Tiling tiling = ladder.items[k];
      tiling.variant = variant.number;
      tiling.recomputes = variant_recomputes(variant);
      PUSH(graph->cx, &all, tiling);
    }
  }
  return all;
}

Tilings tilings_list(Graph *graph, const Target *target, bool thorough) {
  Tilings all = {0};
  Tiling smallest = add_ladder(&all, (Variant){VARIANT_NONE, graph}, NULL, target, thorough);
  const bool trains = graph_trains(graph);
  const Variants variants = trains && !thorough ? (Variants){0} : variants_list(graph, target);
  for (int i = 0; i < variants.count; i++) {
    const Tiling last = add_ladder(&all, variants.items[i], NULL, target, thorough);
    if (last.estimated_peak < smallest.estimated_peak) smallest = last;
  }
  if (!trains) add_ladders_of_panes(&all, smallest, target, thorough);
  return all;
}

// A kernel may decline a band of a few channels, though it takes the whole.
static bool lacks_a_kernel(Graph *graph, const Target *target) {
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++)
    if (node_needs_kernel(nodes.items[i]) && !target_select(target, nodes.items[i])) return true;
  return false;
}

// The cuts run from last to first, so that each chain's sources are still the tasks it was priced
// on.
Graph *tiling_apply(const Tiling *tiling, const Target *target) {
  Graph *graph = graph_clone(tiling->graph);
  if (tiling->cuts.count == 0) return graph;
  const Sequences sequences = sequences_of(graph, target);
  Chain *chains = NEW_ARRAY(graph->cx, Chain, sequences.count);
  for (int i = 0; i < tiling->cuts.count; i++) {
    const Cut cut = tiling->cuts.items[i];
    Chain *chain = &chains[cut.region];
    if (!chain->sequence) *chain = chain_new(sequences.items[cut.region]);
    chain_grow_to(chain, cut);
    chain_rewrite(chain);
  }
  settle_views(graph);
  if (lacks_a_kernel(graph, target)) decompose(graph, target);
  return graph;
}
