// Chooses the chains. Every stretch of tasks that can be tiled is priced at each tile size, and
// then a shortest path through those stretches gives the fastest way to stay under any one limit.
#include "passes/tile/chain.h"

#include <math.h>

enum {
  PRICING_BUDGET = 1 << 17, // tasks times the longest chain; a huge graph gets shorter chains
  MOST_HALVINGS = 3,
};
static const double LIMIT_STEP = 0.94, LEAST_CHAIN_COST = 1.001;

typedef struct {
  Cut cut; // with no rows for a task that runs whole
  int64_t peak;
  double ns;
} Option;

typedef struct {
  Sequence sequence;
  VECTOR(Option) options; // in order of their last tasks
  bool thorough;
} Menu;

static double whole_task_ns(const Sequence *s, const Task *task) {
  return task_ns(s, task, 1, task->peak) +
         transfer_ns(&s->target->speeds, (double)task_weight_bytes(task), INT64_MAX);
}

double chain_extra_ns(const Chain *chain) {
  int64_t peak;
  double ns, ns_untiled = 0;
  chain_estimate(chain, &peak, &ns);
  for (int i = chain->cut.first; i <= chain->cut.last; i++)
    ns_untiled += whole_task_ns(chain->sequence, &chain->sequence->tasks.items[i]);
  return fmax(ns, ns_untiled * LEAST_CHAIN_COST) - ns_untiled;
}

static void price_chains(Menu *menu, Chain *chain, int last, int axis, int64_t rows) {
  const Task *tasks = menu->sequence.tasks.items;
  const int64_t longest = min_i64(LONGEST_CHAIN, 2 + PRICING_BUDGET / menu->sequence.tasks.count);
  int64_t peak_untiled = 0;
  double ns_untiled = 0;
  chain_restart(chain, last, axis, rows);
  while (last - chain->cut.first + 1 < longest && chain_grow(chain)) {
    if (chain_trips(chain) - chain_looped_trips(chain) >
        (menu->thorough ? MOST_UNROLLED_AT_ALL : MOST_UNROLLED_USUALLY))
      return;
    peak_untiled = max_i64(peak_untiled, tasks[chain->cut.first].peak);
    ns_untiled += whole_task_ns(&menu->sequence, &tasks[chain->cut.first]);
    Option option = {chain->cut};
    chain_estimate(chain, &option.peak, &option.ns);
    // A gain may offset a chain's own costs, but is too unsure to pay for other chains or to tile
    // for.
    option.ns = fmax(option.ns, ns_untiled * LEAST_CHAIN_COST);
    if (option.peak < peak_untiled) PUSH(menu->sequence.graph->cx, &menu->options, option);
  }
}

// Tile sizes fall by about a third each time, and small ones are even, so that they can be halved.
static int64_t next_rows(int64_t extent, int64_t rows) {
  const int64_t trips = ceil_div(extent, rows),
                even = ceil_div(extent, trips + max_i64(1, trips / 2));
  return min_i64(rows - 1, even > 4 ? round_up(even, 2) : even);
}

static Menu menu_new(Graph *graph, const Target *target, bool thorough) {
  Menu menu = {sequence_new(graph, target), .thorough = thorough};
  const Sequence *s = &menu.sequence;
  Chain chain = chain_new(s);
  for (int last = 0; last < s->tasks.count; last++) {
    const Task *task = &s->tasks.items[last];

    PUSH(graph->cx, &menu.options, (Option){{last, last}, task->peak, whole_task_ns(s, task)});
    for (int axis = 0; axis < MAX_RANK && task->last_reader > last; axis++) {
      const int64_t extent = task->links[axis] ? node_output(task->node, 0)->shape.dims[axis] : 1;
      for (int64_t rows = next_rows(extent, extent); rows > 0; rows = next_rows(extent, rows))
        price_chains(&menu, &chain, last, axis, rows);
    }
  }
  return menu;
}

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
    limit = (int64_t)((double)tiling.estimated_peak * LIMIT_STEP);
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

Tilings tilings_list(Graph *graph, const Target *target, bool thorough) {
  Tilings tilings = {0};
  add_ladder(&tilings, graph, target, thorough, VARIANT_NONE);
  if (!thorough || !context_enabled(graph->cx, "recompute")) return tilings;
  Graph *deferred = graph_clone(graph);
  if (defer_queries(deferred, target))
    add_ladder(&tilings, deferred, target, true, VARIANT_DEFERRED);
  for (int halvings = 0, node_count = 0; halvings <= MOST_HALVINGS; halvings++) {
    Graph *variant = graph_clone(deferred);
    if (!recompute_long_lived(variant, target, halvings) || variant->node_count == node_count)
      continue;
    node_count = variant->node_count;
    add_ladder(&tilings, variant, target, true, VARIANT_RECOMPUTED + halvings);
  }
  return tilings;
}

Graph *tiling_variant(Graph *graph, const Target *target, int variant) {
  if (variant == VARIANT_NONE) return graph;
  const int halvings = variant - VARIANT_RECOMPUTED;
  if (halvings > MOST_HALVINGS) return NULL;
  Graph *deferred = graph_clone(graph);
  const bool defers = defer_queries(deferred, target);
  if (variant == VARIANT_DEFERRED) return defers ? deferred : NULL;
  Graph *recomputed = graph_clone(deferred);
  return recompute_long_lived(recomputed, target, halvings) ? recomputed : NULL;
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
    const Cut *cut = &tiling->cuts.items[i];
    chain_restart(&chain, cut->last, cut->axis, cut->rows);
    while (chain.cut.first > cut->first && chain_grow(&chain)) continue;
    chain_rewrite(&chain, layouts);
  }
  settle_views(graph);
  return graph;
}
