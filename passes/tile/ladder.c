// Chooses the chains, from the inside out:
//
//   an option   one task run whole, or one chain at one tile size, with its peak and its time
//   a tiling    the shortest path by time from a region's first task to its last, through the
//               options whose peaks are under a limit
//   a ladder    such tilings under a falling series of limits
//
// A loop or a branch has one option for each rung of the ladders of its own regions. A path has two
// lanes, which it can change only between concatenations: on one their parts are made in place, so
// that they take all their room early, and on the other the parts are copied.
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
  add_sequences(&all, sequence_laid_out(graph, target));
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

double runs_of_each_region(const Node *owner) {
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

typedef enum { IN_PLACE, COPIED, LANES } Lane;

// What an output lends is a guess, so the order among the smallest options is kept.
static int64_t peak_on_lane(const Sequence *s, const Option *option, Lane lane) {
  enum { LEAST_SHARE_LEFT = 8 };
  const Task *first = &s->tasks.items[option->cut.first], *last = &s->tasks.items[option->cut.last];
  const int64_t peak = option->peak + (lane == IN_PLACE   ? last->unfilled
                                       : option->cut.rows ? 0
                                                          : last->copied);
  if (option->cut.last >= s->spare_until) return peak;
  const int64_t made = !option->cut.rows && last->bytes > s->spare_bytes ? last->bytes : 0;
  const int64_t firm = min_i64(max_i64(first->firm_before + made, last[1].firm_before), peak);
  return firm + max_i64(peak - firm - s->spare_bytes, (peak - firm) / LEAST_SHARE_LEFT);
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
    if (c->chains == UNTILED) continue;
    context_show_progress(c->cx, "pricing tilings", last, s->tasks.count);
    add_chains_ending_at(&chain, last, c->chains, &menu.options);
  }
  return menu;
}

// The best way to get through all the tasks before some one, arriving on one lane.
typedef struct {
  double ns;
  int64_t peak;
  const Option *last;
  Lane lane; // that `last` is on, and that it set out on
} Path;
typedef Path Paths[LANES];

enum { LOWEST_PEAK = -1 }; // as a limit

static bool is_better(const Path *a, const Path *b, int64_t limit) {
  return limit == LOWEST_PEAK || a->ns == b->ns ? a->peak < b->peak : a->ns < b->ns;
}

// The fastest under the limit, or with LOWEST_PEAK any that has that.
static void find_paths(const Menu *menu, int64_t limit, Paths *paths) {
  const Sequence *s = menu->sequence;
  for (int i = 0; i <= s->tasks.count; i++)
    for (Lane lane = 0; lane < LANES; lane++)
      paths[i][lane] = i ? (Path){INFINITY, INT64_MAX} : (Path){0};
  for (int i = 0; i < menu->options.count; i++) {
    const Option *option = &menu->options.items[i];
    const int next = option->cut.last + 1;
    const bool may_change = next == s->tasks.count || !s->tasks.items[next].is_within_concat;
    for (Lane lane = 0; lane < LANES; lane++) {
      const Path *before = &paths[option->cut.first][lane];
      const Path path = {before->ns + option->ns,
                         max_i64(before->peak, peak_on_lane(s, option, lane)), option, lane};
      if (isinf(path.ns) || (limit != LOWEST_PEAK && path.peak > limit)) continue;
      for (Lane onto = 0; onto < LANES; onto++)
        if ((onto == lane || may_change) && is_better(&path, &paths[next][onto], limit))
          paths[next][onto] = path;
    }
  }
}

// Some path must stay under the limit.
static Tiling best_under(const Menu *menu, int64_t limit, Paths *paths) {
  Graph *graph = menu->sequence->graph;
  find_paths(menu, limit, paths);
  const Path *path = paths[menu->sequence->tasks.count];
  Tiling tiling = {graph, .estimated_peak = path->peak, .estimated_ns = path->ns,
                   .is_frugal = menu->sequence->target->is_frugal};
  for (; path->last; path = &paths[path->last->cut.first][path->lane]) {
    Cut cut = path->last->cut;
    cut.region = menu->region;
    if (cut.rows)
      PUSH(graph->cx, &tiling.cuts, cut);
    else
      add_cuts(graph->cx, &tiling.cuts, menu->inner.items[cut.axis]);
  }
  return tiling;
}

static Tilings next_ladder(Climber *c) {
  const Menu menu = next_menu(c);
  Paths *paths = NEW_ARRAY(c->cx, Paths, menu.sequence->tasks.count + 1);
  const int64_t lowest = best_under(&menu, LOWEST_PEAK, paths).estimated_peak;
  Tilings ladder = {0};
  for (int64_t limit = INT64_MAX;;) {
    const Tiling tiling = best_under(&menu, limit, paths);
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
