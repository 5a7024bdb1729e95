// Chooses the chains, from the inside out:
//
//   an option   one task run whole, or one chain at one tile size, with its peak and its time
//   the menu    every option that has a lower peak than its tasks have untiled
//   a tiling    the shortest path by time from the first task to the last, through the options
//               whose peaks are under a limit
//   a ladder    such tilings under a falling series of limits, one ladder for each variant
#include "passes/tile/chain.h"
#include "passes/tile/cost.h"

#include <math.h>

// Tasks times the longest chain; a huge graph gets shorter chains.
enum { PRICING_BUDGET = 1 << 17 };
static const double NEXT_RUNG = 0.94; // each limit, as a share of the peak found under the last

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

// Grows an empty chain backwards, and prices it at every length on the way.
static void price_each_length(Menu *menu, Chain *chain) {
  const Sequence *s = &menu->sequence;
  const int64_t longest = min_i64(LONGEST_CHAIN, 2 + PRICING_BUDGET / s->tasks.count);
  const int most_unrolled = menu->thorough ? MOST_UNROLLED_AT_ALL : MOST_UNROLLED_USUALLY;
  Estimate untiled = {0};
  for (int length = 1; length <= longest && chain_grow(chain); length++) {
    if (chain_unrolled_trips(chain) > most_unrolled) return; // and a longer one has no fewer
    const Task *added = chain_task(chain, chain->cut.first);
    untiled.peak = max_i64(untiled.peak, added->peak);
    untiled.ns += whole_task_ns(s, added);
    const Estimate tiled = chain_estimate(chain, untiled.ns);
    if (tiled.peak < untiled.peak)
      PUSH(s->graph->cx, &menu->options, (Option){chain->cut, tiled.peak, tiled.ns});
  }
}

// Tile sizes fall by about a third each time, and small ones are even, so that they can be halved.
static int64_t next_rows(int64_t extent, int64_t rows) {
  const int64_t trips = ceil_div(extent, rows),
                even = ceil_div(extent, trips + max_i64(1, trips / 2));
  return min_i64(rows - 1, even > 4 ? round_up(even, 2) : even);
}

static void price_each_size(Menu *menu, Chain *chain, int last, int axis, int64_t unit) {
  const int64_t extent = chain_task(chain, last)->rows[axis] / unit;
  for (int64_t rows = extent; rows > 1;) {
    rows = next_rows(extent, rows);
    chain_restart(chain, last, axis, rows * unit);
    price_each_length(menu, chain);
  }
}

static void price_chains_ending_at(Menu *menu, Chain *chain, int last) {
  const Task *task = &menu->sequence.tasks.items[last];
  if (task->last_reader == last) return;
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (!task->links[axis]) continue;
    price_each_size(menu, chain, last, axis, 1);
    if (task->units[axis] != 1)
      price_each_size(menu, chain, last, axis, extent_largest(task->units[axis]));
  }
}

static Menu menu_new(Graph *graph, const Target *target, bool thorough) {
  Menu menu = {sequence_new(graph, target), .thorough = thorough};
  const Sequence *s = &menu.sequence;
  Chain chain = chain_new(s);
  for (int last = 0; last < s->tasks.count; last++) {
    const Task *task = &s->tasks.items[last];
    PUSH(graph->cx, &menu.options, (Option){{last, last}, task->peak, whole_task_ns(s, task)});
    price_chains_ending_at(&menu, &chain, last);
  }
  return menu;
}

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
