#include "passes/search/workshop.h"

#include "passes/search/budget.h"

// With no size to fill, speed is not bought with memory unless --workspace fast says so.
static int64_t most_arena(const Search *s, const Strategy *chosen) {
  const PipelineOptions *o = s->options;
  const bool wants_smallest = o->limits_arena && o->max_arena == ARENA_SMALLEST;
  if (o->limits_arena && !wants_smallest) return o->max_arena;
  if (!wants_smallest && (o->limits_total || o->extra_workspace == WORKSPACE_FAST))
    return INT64_MAX;
  return strategy_try(s, *chosen).arena;
}

Workshop *workshop_open(const Search *s, Graph *graph, const Strategy *chosen) {
  Workshop *w = NEW(s->cx, Workshop);
  *w = (Workshop){{s->cx, s->target, pool_copy(s->cx, s->options, 1, sizeof *s->options)},
                  graph_clone(graph),
                  {tiling_store(&chosen->tiling, s->target), chosen->staging, chosen->room},
                  {limits_of(s->options).total, most_arena(s, chosen)}};
  return w;
}

Strategy workshop_restore(const Workshop *w, const Tuning *tuning, Search *out_search) {
  Context *cx = w->search.cx;
  *out_search = (Search){cx, tuning_target(cx, w->search.target, tuning), w->search.options};
  Strategy strategy = {.staging = tuning->staging, .room = tuning->room};
  const char *obstacle =
      tiling_restore(w->graph, out_search->target, &tuning->tiling, &strategy.tiling);
  if (obstacle) fail(cx, "%s", obstacle);
  return strategy;
}

typedef struct {
  const Workshop *workshop;
  Tuning *tuning;
  bool fits;
} Fitting;

static void try_to_fit(Context *cx, void *argument) {
  (void)cx;
  Fitting *fitting = argument;
  const Limits limits = fitting->workshop->limits;
  Search s;
  const Strategy strategy = workshop_restore(fitting->workshop, fitting->tuning, &s);
  Trial trial = strategy_try_below(&s, strategy,
                                   (Limits){INT64_MAX, limits.arena + (limits.arena < INT64_MAX)});
  if (trial.total > limits.total && trial.arena <= limits.arena) {
    if (strategy.staging) trial = strategy_try(&s, (Strategy){strategy.tiling});
    trial = budget_stream(&s, &trial, limits);
  }
  fitting->fits = trial_fits(&trial, limits);
  if (!fitting->fits) return;
  fitting->tuning->staging = trial.strategy.staging;
  fitting->tuning->room = trial.strategy.room;
}

bool workshop_fit(const Workshop *w, Tuning *tuning) {
  Context *cx = w->search.cx;
  Fitting fitting = {w, tuning};
  const PoolMark mark = pool_mark(cx);
  context_try(cx, try_to_fit, &fitting);
  pool_rewind(cx, mark);
  cx->place = NULL;
  context_stop_if_asked(cx);
  return fitting.fits;
}

bool same_cuts(StoredCuts a, StoredCuts b) {
  for (int i = 0; i < a.count && a.count == b.count; i++) {
    const Cut x = a.items[i].cut, y = b.items[i].cut;
    if (x.first != y.first || x.last != y.last || x.axis != y.axis || x.rows != y.rows ||
        x.region != y.region)
      return false;
  }
  return a.count == b.count;
}

bool tile_the_same_graph(const StoredTiling *a, const StoredTiling *b) {
  return a->variant == b->variant && a->is_frugal == b->is_frugal && same_cuts(a->panes, b->panes);
}
