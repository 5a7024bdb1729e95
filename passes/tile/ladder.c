// Chooses the chains, from the inside out:
//
//   an option   one task run whole, or one chain at one tile size, with its peak and its time
//   a tiling    the shortest path by time from a region's first task to its last, through the
//               options whose peaks are under a limit
//   a ladder    such tilings under a falling series of limits
//
// A loop or a branch has one option for each rung of the ladders of its own regions.
#include "passes/tile/ladder.h"

#include "passes/tile/cost.h"
#include "passes/tile/menu.h"

#include <math.h>

static const double NEXT_RUNG = 0.94; // each limit, as a share of the peak found under the last
enum { TRIPS_IF_UNBOUNDED = 16 };

static void add_sequences(Sequences *all, Sequence s) {
  Sequence *outer = pool_copy(s.graph->cx, &s, 1, sizeof s);
  PUSH(s.graph->cx, all, outer);
  for (int i = 0; i < s.tasks.count && !s.trains; i++)
    for (int k = 0; k < 2 && s.tasks.items[i].node->regions[k]; k++)
      add_sequences(all, sequence_within(outer, &s.tasks.items[i], k));
}

Sequences sequences_of(Graph *graph, const Target *target) {
  Sequences all = {0};
  add_sequences(&all, sequence_new(graph, target));
  return all;
}

typedef struct {
  Context *cx;
  Sequences sequences;
  int next_region;
  Reachable chains;
} Climber;

// The options of one region, in the order of their last tasks.
typedef struct {
  const Sequence *sequence;
  int region;
  Options options;
  VECTOR(Cuts) inner; // what a loop's or a branch's option does inside, by its cut's axis
} Menu;

static Tilings next_ladder(Climber *c);

static void add_cuts(Context *cx, Cuts *all, Cuts more) {
  for (int i = 0; i < more.count; i++) PUSH(cx, all, more.items[i]);
}

static double runs_of_each_region(const Node *owner) {
  if (!node_is_loop(owner)) return 0.5;
  const Extent trips = owner->as.loop.trips;
  return trips == INT64_MAX ? TRIPS_IF_UNBOUNDED : (double)extent_largest(trips);
}

// Two branches descend their ladders together, the one with the higher peak first.
static void add_rungs_within(Climber *c, Menu *menu, int index) {
  const Task *task = &menu->sequence->tasks.items[index];
  const Tilings first = next_ladder(c),
                second = task->node->regions[1] ? next_ladder(c) : (Tilings){&(Tiling){0}, 1};
  for (int i = 0, k = 0; i < first.count && k < second.count;) {
    const Tiling *a = &first.items[i], *b = &second.items[k];
    Cuts cuts = {0};
    add_cuts(c->cx, &cuts, a->cuts);
    add_cuts(c->cx, &cuts, b->cuts);
    PUSH(c->cx, &menu->options,
         (Option){{index, index, menu->inner.count},
                  bytes_around_regions(menu->sequence, task) +
                      max_i64(a->estimated_peak, b->estimated_peak),
                  (a->estimated_ns + b->estimated_ns) * runs_of_each_region(task->node)});
    PUSH(c->cx, &menu->inner, cuts);
    *(a->estimated_peak >= b->estimated_peak ? &i : &k) += 1;
  }
}

// What an output lends is a guess, so the order among the smallest options is kept.
static void lend_spare_bytes(Menu *menu) {
  enum { LEAST_SHARE_LEFT = 8 };
  const Sequence *s = menu->sequence;
  for (int i = 0; i < menu->options.count; i++) {
    Option *option = &menu->options.items[i];
    if (option->cut.last >= s->spare_until) continue;
    const int64_t firm = min_i64(max_i64(s->tasks.items[option->cut.first].firm_before,
                                         s->tasks.items[option->cut.last + 1].firm_before),
                                 option->peak);
    const int64_t rest = option->peak - firm;
    option->peak = firm + max_i64(rest - s->spare_bytes, rest / LEAST_SHARE_LEFT);
  }
}

static Menu next_menu(Climber *c) {
  Menu menu = {c->sequences.items[c->next_region], c->next_region};
  c->next_region++;
  const Sequence *s = menu.sequence;
  Chain chain = chain_new(s);
  PUSH(c->cx, &menu.inner, (Cuts){0});
  for (int last = 0; last < s->tasks.count; last++) {
    const Task *task = &s->tasks.items[last];
    if (task->node->regions[0] && !s->trains)
      add_rungs_within(c, &menu, last);
    else
      PUSH(c->cx, &menu.options, (Option){{last, last}, task->peak, whole_task_ns(s, task)});
    if (c->chains != UNTILED)
      add_chains_ending_at(&chain, last, c->chains == ALL_CHAINS, &menu.options);
  }
  lend_spare_bytes(&menu);
  return menu;
}

// The fastest way to get through all the tasks before some one.
typedef struct {
  double ns;
  const Option *last;
} Path;

// The fastest way through all the tasks, under a limit that some way meets.
static Tiling fastest_under(const Menu *menu, int64_t limit, Path *paths) {
  Graph *graph = menu->sequence->graph;
  const int count = menu->sequence->tasks.count;
  for (int i = 0; i <= count; i++) paths[i] = (Path){i ? INFINITY : 0};
  for (int i = 0; i < menu->options.count; i++) {
    const Option *option = &menu->options.items[i];
    const double ns = paths[option->cut.first].ns + option->ns;
    if (option->peak <= limit && ns < paths[option->cut.last + 1].ns)
      paths[option->cut.last + 1] = (Path){ns, option};
  }
  Tiling tiling = {graph, .estimated_ns = paths[count].ns};
  for (const Option *option = paths[count].last; option; option = paths[option->cut.first].last) {
    Cut cut = option->cut;
    cut.region = menu->region;
    tiling.estimated_peak = max_i64(tiling.estimated_peak, option->peak);
    if (cut.rows)
      PUSH(graph->cx, &tiling.cuts, cut);
    else
      add_cuts(graph->cx, &tiling.cuts, menu->inner.items[cut.axis]);
  }
  return tiling;
}

// The lowest limit that any path stays under.
static int64_t lowest_peak(const Menu *menu) {
  const int count = menu->sequence->tasks.count;
  int64_t *peaks = NEW_ARRAY(menu->sequence->graph->cx, int64_t, count + 1);
  for (int i = 1; i <= count; i++) peaks[i] = INT64_MAX;
  for (int i = 0; i < menu->options.count; i++) {
    const Option *option = &menu->options.items[i];
    int64_t *after = &peaks[option->cut.last + 1];
    *after = min_i64(*after, max_i64(peaks[option->cut.first], option->peak));
  }
  return peaks[count];
}

static Tilings next_ladder(Climber *c) {
  const Menu menu = next_menu(c);
  Path *paths = NEW_ARRAY(c->cx, Path, menu.sequence->tasks.count + 1);
  const int64_t lowest = lowest_peak(&menu);
  Tilings ladder = {0};
  for (int64_t limit = INT64_MAX;;) {
    const Tiling tiling = fastest_under(&menu, limit, paths);
    PUSH(c->cx, &ladder, tiling);
    if (tiling.estimated_peak <= lowest) return ladder;
    limit = max_i64((int64_t)((double)tiling.estimated_peak * NEXT_RUNG), lowest);
  }
}

// The menus are many times larger than what is chosen from them, so only that is kept.
Tilings ladder_new(Graph *graph, const Target *target, Reachable chains) {
  Context *cx = graph->cx;
  const PoolMark mark = pool_mark(cx);
  const Tilings made = next_ladder(&(Climber){cx, sequences_of(graph, target), .chains = chains});
  const Tilings kept = {pool_alloc_lasting(cx, made.count, sizeof(Tiling)), made.count};
  for (int i = 0; i < made.count; i++) {
    const Cuts cuts = made.items[i].cuts;
    kept.items[i] = made.items[i];
    kept.items[i].cuts = (Cuts){pool_alloc_lasting(cx, cuts.count, sizeof(Cut)), cuts.count};
    for (int k = 0; k < cuts.count; k++) kept.items[i].cuts.items[k] = cuts.items[k];
  }
  pool_rewind(cx, mark);
  return kept;
}
