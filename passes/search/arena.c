// A tiling's estimated peak is close but not exact, so a choice rests on real plans, each made and
// then thrown away.
//
//   no limit   the best by its demerit of those that are nearly as quick as none
//   min        the smallest of the last four that take at most three times as long; or for a
//              training step, of as many as it takes to reach their estimates
//   a size     the first candidate that fits, fastest first; or else the smallest of them all
//
// That smallest one does not depend on the limit, and no candidate that is tried under a limit is
// smaller. So a limit is met exactly when it is at least that arena, which a refusal names.
#include "passes/search/arena.h"

#include "passes/recompute/ladder.h"
#include "passes/tile/cost.h"

#include <math.h>
#include <stdlib.h>

enum {
  SMALL_ARENA = 256 << 10, // below this, tiling is not worth its code unless it is asked for
  TRIES_FOR_DEFAULT = 5,
  TRIES_FOR_SMALLEST = 4,
  FRUGAL_TRIES = 24,
  THINNED_TRIES = 4,
};
static const double SLOWEST_DEFAULT = 1.25, SLOWEST_FOR_SMALLEST = 3;

static Trial try_tiling(const Search *s, const Tiling *tiling, int64_t bound) {
  return strategy_try_below(s, (Strategy){*tiling}, (Limits){INT64_MAX, bound});
}

static void keep_smaller(const Search *s, const Tiling *tiling, Trial *smallest) {
  const Trial trial = try_tiling(s, tiling, smallest->arena);
  if (trial.arena < smallest->arena) *smallest = trial;
}

static int compare_times(const void *left, const void *right) {
  const Tiling *a = *(const Tiling *const *)left, *b = *(const Tiling *const *)right;
  if (a->estimated_ns != b->estimated_ns) return a->estimated_ns < b->estimated_ns ? -1 : 1;
  return (a > b) - (a < b); // within one array, so this is their order in it
}

Tilings tilings_rank(Context *cx, Tilings all) {
  const Tiling **sorted = NEW_ARRAY(cx, const Tiling *, all.count);
  for (int i = 0; i < all.count; i++) sorted[i] = &all.items[i];
  qsort(sorted, (size_t)all.count, sizeof(const Tiling *), compare_times);
  Tilings kept = {0};
  for (int i = 0; i < all.count; i++)
    if (i == 0 || sorted[i]->estimated_peak < kept.items[kept.count - 1].estimated_peak)
      PUSH(cx, &kept, *sorted[i]);
  return kept;
}

// An estimate is seldom much too high.
static int64_t likely_least(const Tiling *tiling) {
  return tiling->estimated_peak - tiling->estimated_peak / 64;
}

// A real plan of a huge graph takes a while, so its estimates have to be trusted more.
static int tries_for(const Graph *graph, int most) {
  enum { NODES_PLANNED = 4000 };
  const int64_t nodes = graph_nodes((Graph *)graph).count;
  return (int)max_i64(min_i64(NODES_PLANNED / nodes, most), 1);
}

// The last few of a ranked list that are fast enough. Returns the position of the very last.
static int try_last_few(const Search *s, Tilings ranked, double most_ns, Trial *smallest) {
  int last = ranked.count - 1;
  while (last >= 0 && ranked.items[last].estimated_ns > most_ns) last--;
  const int tries = tries_for(ranked.items[0].graph, TRIES_FOR_SMALLEST);
  for (int i = last; i >= (last > 0) && i > last - tries; i--)
    if (likely_least(&ranked.items[i]) < smallest->arena)
      keep_smaller(s, &ranked.items[i], smallest);
  return last;
}

// The smallest of the first candidate, which is the default, and the last few that are fast enough.
// The frugal ones have their turn too, since their estimates count on less.
static Trial smallest_in_inference(const Search *s, Graph *graph, Tilings candidates) {
  const Tiling *usual = &candidates.items[0];
  const double most_ns = usual->estimated_ns * SLOWEST_FOR_SMALLEST;
  const bool is_huge = tries_for(graph, TRIES_FOR_SMALLEST) == 1;
  Trial smallest = {.arena = INT64_MAX};
  const int last = try_last_few(s, candidates, most_ns, &smallest);
  if (last > 0 && (is_huge ? likely_least(usual) : tiling_least_arena(usual)) <= smallest.arena) {
    const Trial as_usual = try_tiling(s, usual, smallest.arena + 1);
    if (as_usual.arena <= smallest.arena) smallest = as_usual;
  }
  if (!is_huge && context_enabled(s->cx, "tile"))
    try_last_few(s, tilings_rank(s->cx, tilings_frugal(graph, s->target)), most_ns, &smallest);
  return smallest;
}

// What a default plan is weighed against.
typedef struct {
  Tiling untiled;
  double narrow_gain_ns;
} Scales;

// Time counts as a share of the float model's. Otherwise a model with narrow weights and float
// activations would end up larger than its twin, just for being quicker.
static double slowdown_of(const Scales *scales, double ns) {
  return (ns + scales->narrow_gain_ns) / (scales->untiled.estimated_ns + scales->narrow_gain_ns);
}

// Each 1% of time has to save so many of the arena, of which the last few pages matter little.
// Getting down to half of the untiled peak is worth about 13% by itself.
static double demerit_in_inference(const Scales *scales, int64_t arena, double ns) {
  enum { PERCENT_SAVED = 8, TRIFLE = 32 << 10 };
  return log((double)(arena + TRIFLE)) + PERCENT_SAVED * log(slowdown_of(scales, ns)) +
         (2 * arena > scales->untiled.estimated_peak);
}

// Takes it out of the list, unless that is empty or it does not promise to beat `least`.
static bool take_most_promising(Tilings *tilings, const Scales *scales, double least, Tiling *out) {
  Tiling *best = NULL;
  for (Tiling *tiling = tilings->items; tiling < tilings->items + tilings->count; tiling++) {
    const double demerit = demerit_in_inference(scales, likely_least(tiling), tiling->estimated_ns);
    if (demerit < least && slowdown_of(scales, tiling->estimated_ns) <= SLOWEST_DEFAULT)
      least = demerit, best = tiling;
  }
  if (!best) return false;
  *out = *best;
  *best = tilings->items[--tilings->count];
  return true;
}

static Trial best_by_demerit(const Search *s, Tilings tilings, const Scales *scales) {
  Trial best = {{scales->untiled}};
  Tiling next;
  double least = INFINITY;
  const int tries = tries_for(scales->untiled.graph, TRIES_FOR_DEFAULT);
  for (int i = 0; i < tries && take_most_promising(&tilings, scales, least, &next); i++) {
    if (tries == 1) return (Trial){{next}, .arena = next.estimated_peak};
    const Trial trial = try_tiling(s, &next, INT64_MAX);
    const double demerit = demerit_in_inference(scales, trial.arena, trial.ns);
    if (demerit < least) least = demerit, best = trial;
  }
  return best;
}

// A quicker kernel's workspace may not leave the default larger than the graph is without it,
// untiled. So that plan takes its place, unless a tiling is as small and quicker.
static Tiling no_larger_than_plain(const Search *s, Graph *graph, const Trial *chosen) {
  const Tiling plain = tiling_none(graph, target_without_luxuries(s->cx, s->target));
  if (plain.estimated_ns <= chosen->ns || tiling_least_arena(&plain) >= chosen->arena)
    return chosen->strategy.tiling;
  const int64_t most = try_tiling(s, &plain, chosen->arena).arena;
  if (most >= chosen->arena) return chosen->strategy.tiling;
  const Tilings ranked = tilings_rank(s->cx, tilings_list(graph, s->target, false));
  for (int i = 0; i < ranked.count && ranked.items[i].estimated_ns < plain.estimated_ns; i++)
    if (likely_least(&ranked.items[i]) <= most &&
        try_tiling(s, &ranked.items[i], most + 1).arena <= most)
      return ranked.items[i];
  return plain;
}

static Tiling default_for_inference(const Search *s, Graph *graph, Tiling untiled) {
  // In place or within an output, it may be far smaller than its estimate.
  Trial chosen = {.arena = INT64_MAX};
  if (untiled.estimated_peak < 4 * SMALL_ARENA)
    chosen =
        try_tiling(s, &untiled, untiled.estimated_peak < SMALL_ARENA ? INT64_MAX : SMALL_ARENA);
  if (untiled.estimated_peak >= SMALL_ARENA && chosen.arena >= SMALL_ARENA) {
    const Scales scales = {untiled, narrow_gain_ns(graph, s->target)};
    chosen = best_by_demerit(s, tilings_list(graph, s->target, false), &scales);
  }
  return no_larger_than_plain(s, graph, &chosen);
}

static Tiling untiled_variant(const Search *s, Variant variant) {
  Tiling tiling = tiling_none(variant.graph, s->target);
  tiling.variant = variant.number;
  tiling.recomputes = variant.number != VARIANT_NONE;
  return tiling;
}

static double demerit_of(const Tiling *tiling) {
  return step_demerit(tiling->estimated_peak, tiling->estimated_ns);
}

// Of those whose peak is over `floor`; NULL if none is quick enough.
static const Tiling *most_promising(Tilings tilings, double most_ns, int64_t floor) {
  const Tiling *best = NULL;
  for (const Tiling *tiling = tilings.items; tiling < tilings.items + tilings.count; tiling++)
    if (tiling->cuts.count && tiling->estimated_ns <= most_ns && tiling->estimated_peak > floor &&
        (!best || demerit_of(tiling) < demerit_of(best)))
      best = tiling;
  return best;
}

// Each variant puts up its best tiling, and in case that disappoints, ever milder ones and none.
static Tilings nearly_free_tilings(const Search *s, Graph *graph, double most_ns, bool tiles) {
  Variants variants = {0};
  if (context_enabled(s->cx, "recompute"))
    variants = step_variants_nearly_free(graph, s->target, tiles);
  PUSH(s->cx, &variants, (Variant){VARIANT_NONE, graph});
  Tilings tilings = {0};
  for (int i = 0; i < variants.count; i++) {
    const Tilings all = tiles ? tilings_of_variant(variants.items[i], s->target) : (Tilings){0};
    for (const Tiling *next = most_promising(all, most_ns, 0); next;
         next = most_promising(all, most_ns, next->estimated_peak / 2 * 3 + 1))
      PUSH(s->cx, &tilings, *next);
    PUSH(s->cx, &tilings, untiled_variant(s, variants.items[i]));
  }
  return tilings;
}

static int compare_demerits(const void *left, const void *right) {
  const Tiling *a = left, *b = right;
  if (demerit_of(a) != demerit_of(b)) return demerit_of(a) < demerit_of(b) ? -1 : 1;
  return a->variant != b->variant ? a->variant - b->variant : a->cuts.count - b->cuts.count;
}

// They are planned in the order of their promise, for as long as that beats the best real plan.
static Tiling default_for_training(const Search *s, Graph *graph, double plain_ns, bool tiles) {
  const Tilings tilings = nearly_free_tilings(s, graph, plain_ns * SLOWEST_DEFAULT_STEP, tiles);
  qsort(tilings.items, (size_t)tilings.count, sizeof(Tiling), compare_demerits);
  int best = 0;
  double least = INFINITY;
  for (int i = 0; i < tilings.count && demerit_of(&tilings.items[i]) < least; i++) {
    const Trial trial = try_tiling(s, &tilings.items[i], INT64_MAX);
    const double demerit = step_demerit(trial.arena, trial.ns);
    if (demerit < least) least = demerit, best = i;
  }
  return tilings.items[best];
}

Tiling arena_default_tiling(const Search *s, Graph *graph) {
  const Tiling untiled = tiling_none(graph, s->target);
  // The quickest algorithms want whole images.
  const bool tiles = s->target->speeds.tiles_unasked && context_enabled(s->cx, "tile") &&
                     s->options->extra_workspace != WORKSPACE_FAST;
  if (!graph_trains(graph)) return tiles ? default_for_inference(s, graph, untiled) : untiled;
  if (untiled.estimated_peak < SMALL_ARENA) return untiled;
  return default_for_training(s, graph, untiled.estimated_ns, tiles);
}

// Only a training step gains by repeats that are not tiled.
static Tilings all_tilings(const Search *s, Graph *graph) {
  if (context_enabled(s->cx, "tile")) return tilings_list(graph, s->target, true);
  Tilings tilings = {0};
  if (!graph_trains(graph) || !context_enabled(s->cx, "recompute")) return tilings;
  const Variants variants = variants_list(graph, s->target);
  for (int i = 0; i < variants.count; i++)
    PUSH(s->cx, &tilings, untiled_variant(s, variants.items[i]));
  return tilings;
}

Tilings arena_candidates(const Search *s, Graph *graph) {
  Tilings tilings = {0};
  PUSH(s->cx, &tilings, arena_default_tiling(s, graph));
  const Tilings all = tilings_rank(s->cx, all_tilings(s, graph));
  for (int i = 0; i < all.count; i++)
    if (all.items[i].estimated_peak < tilings.items[0].estimated_peak)
      PUSH(s->cx, &tilings, all.items[i]);
  return tilings;
}

// A step's estimates are rougher, and its neighbouring tilings tend to be wrong together. So it
// goes from the smallest up, in strides that grow, for as long as an estimate beats the best real
// plan.
static Trial smallest_step(const Search *s, Tilings candidates) {
  const double most_ns = candidates.items[0].estimated_ns * SLOWEST_FOR_SMALLEST;
  Trial smallest = try_tiling(s, &candidates.items[0], INT64_MAX);
  for (int i = candidates.count - 1, tries = 0; i > 0; i -= 1 + tries / TRIES_FOR_SMALLEST) {
    const Tiling *tiling = &candidates.items[i];
    if (tiling->estimated_ns > most_ns) continue;
    if (tiling->estimated_peak >= smallest.arena) break;
    keep_smaller(s, tiling, &smallest);
    tries++;
  }
  return smallest;
}

static Trial smallest_in_good_time(const Search *s, Graph *graph, Tilings candidates) {
  return graph_trains(graph) ? smallest_step(s, candidates)
                             : smallest_in_inference(s, graph, candidates);
}

static int compare_peaks(const void *left, const void *right) {
  const Tiling *a = left, *b = right;
  if (a->estimated_peak != b->estimated_peak) return a->estimated_peak < b->estimated_peak ? -1 : 1;
  return a->variant - b->variant;
}

// Several chains may have the peak, so a change is kept unless it does harm.
static void thin_each_chain(const Search *s, Trial trial, Trial *smallest) {
  const Tiling start = trial.strategy.tiling;
  if (start.cuts.count > tries_for(start.graph, FRUGAL_TRIES)) return;
  for (int i = 0; i < start.cuts.count; i++) {
    const Tilings thinner = tilings_thinner(&trial.strategy.tiling, i, s->target);
    for (int k = 0; k < thinner.count; k++) {
      const Trial tried = try_tiling(s, &thinner.items[k], trial.arena + 1);
      if (tried.arena <= trial.arena) trial = tried;
    }
  }
  if (trial.arena < smallest->arena) *smallest = trial;
}

void arena_try_frugal(const Search *s, Graph *graph, Trial *smallest) {
  if (graph_trains(graph) || !context_enabled(s->cx, "tile")) return;
  thin_each_chain(s, *smallest, smallest);
  const Tilings whole = tilings_end_to_end(graph, target_without_luxuries(s->cx, s->target));
  for (int i = 0; i < whole.count; i++)
    if (tiling_least_arena(&whole.items[i]) < smallest->arena)
      keep_smaller(s, &whole.items[i], smallest);
  const Tilings frugal = tilings_frugal(graph, s->target);
  qsort(frugal.items, (size_t)frugal.count, sizeof(Tiling), compare_peaks);
  const int tries = (int)min_i64(tries_for(graph, FRUGAL_TRIES), frugal.count);
  for (int i = 0; i < tries && tiling_least_arena(&frugal.items[i]) < smallest->arena; i++) {
    keep_smaller(s, &frugal.items[i], smallest);
    if (i < tries_for(graph, THINNED_TRIES) - 1)
      thin_each_chain(s, try_tiling(s, &frugal.items[i], INT64_MAX), smallest);
  }
}

// From the last, which is likely the smallest, so that most others are given up early.
static Trial smallest_of_all(const Search *s, Graph *graph, Tilings candidates) {
  Trial smallest = smallest_in_good_time(s, graph, candidates);
  for (int i = candidates.count - 1; i > 0; i--)
    if (tiling_least_arena(&candidates.items[i]) < smallest.arena)
      keep_smaller(s, &candidates.items[i], &smallest);
  arena_try_frugal(s, graph, &smallest);
  return smallest;
}

Tiling arena_search(const Search *s, Graph *graph, int64_t limit) {
  const Tilings candidates = arena_candidates(s, graph);
  if (limit == ARENA_SMALLEST) return smallest_in_good_time(s, graph, candidates).strategy.tiling;
  for (int i = 0; i < candidates.count; i++) {
    const Tiling *tiling = &candidates.items[i];
    if (tiling_least_arena(tiling) <= limit &&
        try_tiling(s, tiling, limit + (limit < INT64_MAX)).arena <= limit)
      return *tiling;
  }
  const Trial smallest = smallest_of_all(s, graph, candidates);
  if (smallest.arena > limit) search_refuse(s, &smallest, (Limits){INT64_MAX, limit});
  return smallest.strategy.tiling;
}

Tradeoffs arena_tradeoffs(const Search *s, Tilings candidates) {
  Tradeoffs tradeoffs = {0};
  int64_t smallest = INT64_MAX;
  for (int i = 0; i < candidates.count; i++) {
    const Trial trial = try_tiling(s, &candidates.items[i], smallest);
    if (trial.arena >= smallest) continue;
    smallest = trial.arena;
    PUSH(s->cx, &tradeoffs, trial_as_tradeoff(s, &trial));
  }
  tradeoffs.items[0].is_default = true;
  return tradeoffs;
}
