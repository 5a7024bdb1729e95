// Chooses the chains, from the inside out:
//
//   an option   one task run whole, or one chain at one tile size, with its peak and its time
//   the menu    every option that has a lower peak than its tasks have untiled
//   a tiling    the shortest path by time from the first task to the last, through the options
//               whose peaks are under a limit
//   a ladder    such tilings under a falling series of limits, one ladder for each variant
#include "passes/rewrite/rewrite.h"
#include "passes/tile/cost.h"
#include "passes/tile/menu.h"

#include <math.h>

static const double NEXT_RUNG = 0.94; // each limit, as a share of the peak found under the last

// The fastest way to get through all the tasks before some one.
typedef struct {
  double ns;
  const Option *last;
} Path;

// The fastest way through all the tasks. Its time is infinite if none stays under the limit.
static Tiling fastest_under(const Menu *menu, int64_t limit, Path *paths) {
  const int count = menu->sequence.tasks.count;
  for (int i = 0; i <= count; i++) paths[i] = (Path){i ? INFINITY : 0};
  for (int i = 0; i < menu->options.count; i++) {
    const Option *option = &menu->options.items[i];
    const double ns = paths[option->cut.first].ns + option->ns;
    if (option->peak <= limit && ns < paths[option->cut.last + 1].ns)
      paths[option->cut.last + 1] = (Path){ns, option};
  }
  Tiling tiling = {menu->sequence.graph, .estimated_ns = paths[count].ns};
  for (const Option *option = paths[count].last; option; option = paths[option->cut.first].last) {
    tiling.estimated_peak = max_i64(tiling.estimated_peak, option->peak);
    if (option->cut.rows) PUSH(menu->sequence.graph->cx, &tiling.cuts, option->cut);
  }
  return tiling;
}

static void add_ladder(Tilings *tilings, Graph *graph, const Target *target, bool thorough,
                       int variant) {
  const Menu menu = menu_new(graph, target, thorough);
  Path *paths = NEW_ARRAY(graph->cx, Path, menu.sequence.tasks.count + 1);
  for (int64_t limit = INT64_MAX; limit > 0;) {
    Tiling tiling = fastest_under(&menu, limit, paths);
    if (isinf(tiling.estimated_ns)) break;
    tiling.variant = variant;
    tiling.recomputes = variant != VARIANT_NONE;
    PUSH(graph->cx, tilings, tiling);
    limit = (int64_t)((double)tiling.estimated_peak * NEXT_RUNG);
  }
}

Tiling tiling_none(Graph *graph, const Target *target) {
  const PoolMark mark = pool_mark(graph->cx);
  const Sequence s = sequence_new(graph, target);
  Tiling tiling = {graph};
  for (int i = 0; i < s.tasks.count; i++) {
    tiling.estimated_peak = max_i64(tiling.estimated_peak, s.tasks.items[i].peak);
    tiling.estimated_ns += whole_task_ns(&s, &s.tasks.items[i]);
  }
  pool_rewind(graph->cx, mark);
  return tiling;
}

Tilings tilings_of_variant(Variant variant, const Target *target) {
  Tilings tilings = {0};
  add_ladder(&tilings, variant.graph, target, false, variant.number);
  return tilings;
}

Tilings tilings_list(Graph *graph, const Target *target, bool thorough) {
  Tilings tilings = {0};
  add_ladder(&tilings, graph, target, thorough, VARIANT_NONE);
  if (!thorough || !context_enabled(graph->cx, "recompute")) return tilings;
  const Variants variants = variants_list(graph, target);
  for (int i = 0; i < variants.count; i++)
    add_ladder(&tilings, variants.items[i].graph, target, true, variants.items[i].number);
  return tilings;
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
  const Layouts *layouts = choose_layouts(graph_clone(graph), target);
  const Sequence sequence = sequence_new(graph, target);
  Chain chain = chain_new(&sequence);
  for (int i = 0; i < tiling->cuts.count; i++) {
    chain_grow_to(&chain, tiling->cuts.items[i]);
    chain_rewrite(&chain, layouts);
  }
  settle_views(graph);
  if (sequence.trains && lacks_a_kernel(graph, target)) decompose(graph, target);
  return graph;
}
