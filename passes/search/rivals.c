// Proposes tilings. One profile judges all the chains of one, so each differs in as many as it can.
#include "passes/search/arena.h"
#include "passes/search/workshop.h"

#include <math.h>

enum {
  MOST_OF_MODEL = 3,
  MOST_PLANNED = 64,          // for one reshaping
  HARMLESS_ARENA = 256 << 20, // that a probe may take, whatever the limits
};
static const double SLOWEST_PROBE = 3, SLOWEST_RIVAL = 1.2; // as ratios to the fastest

static Tilings priced_by(const Workshop *w, const Speeds *speeds) {
  Context *cx = w->search.cx;
  Target *target = pool_copy(cx, w->search.target, 1, sizeof *target);
  target->speeds = *speeds;
  return context_enabled(cx, "tile") ? tilings_list(w->graph, target, true) : (Tilings){0};
}

static Tuning tuning_of(const Workshop *w, const Tiling *tiling) {
  return (Tuning){tiling_store(tiling, w->search.target)};
}

// Even where the options ask for another, since whole images may not suit this machine's caches.
static Tiling default_tiling(const Workshop *w) {
  PipelineOptions unasked = options_unlimited(w->search.options);
  unasked.extra_workspace = 0;
  return arena_default_tiling(&(Search){w->search.cx, w->search.target, &unasked}, w->graph);
}

// The two ends, the default, and one halfway from that to the smallest by the ratio of their peaks.
Tunings rivals_far_apart(const Workshop *w) {
  const Tilings all = tilings_rank(w->search.cx, priced_by(w, &w->search.target->speeds));
  Tunings rivals = {0};
  if (!all.count) return rivals;
  const Tiling usual = default_tiling(w), *largest = all.items, *smallest = largest + all.count - 1;
  while (largest < smallest && largest->estimated_peak > HARMLESS_ARENA) largest++;
  while (smallest->estimated_ns > largest->estimated_ns * SLOWEST_PROBE) smallest--;
  const double halfway = sqrt((double)usual.estimated_peak * (double)smallest->estimated_peak);
  const Tiling *middle = largest;
  while (middle < smallest && (double)middle->estimated_peak > halfway) middle++;
  const Tiling *chosen[] = {largest, &usual, middle, smallest};
  for (int i = 0; i < COUNT_OF(chosen); i++)
    if (chosen[i]->estimated_peak <= HARMLESS_ARENA)
      PUSH(w->search.cx, &rivals, tuning_of(w, chosen[i]));
  return rivals;
}

// The first that fits among the rungs of one ladder, unless it would take `most_ns`.
static bool fastest_that_fits(const Workshop *w, Tilings rungs, double most_ns, Tiling *out) {
  enum { MOST_TRIED = 8 };
  const int64_t room = min_i64(w->limits.total, w->limits.arena);
  for (int i = 0, tried = 0; i < rungs.count && tried < MOST_TRIED; i++) {
    *out = rungs.items[i];
    if (out->estimated_ns >= most_ns) break;
    if (out->estimated_peak - out->estimated_peak / 4 > room) continue;
    tried++;
    Tuning tuning = tuning_of(w, out);
    if (workshop_fit(w, &tuning)) return true;
  }
  return false;
}

// One for each graph that is tiled, since grafts and reshapings vary the rest.
Tunings rivals_of_model(const Workshop *w, const Corrections *corrections) {
  Context *cx = w->search.cx;
  const Speeds speeds = corrected_speeds(&w->search.target->speeds, corrections);
  const Tilings all = priced_by(w, &speeds);
  Tiling best[MOST_OF_MODEL + 1] = {0}; // fastest first, and one that drops out
  int count = 0;
  for (int first = 0, end = 1; end <= all.count; end++) {
    if (end < all.count && all.items[end].graph == all.items[first].graph) continue;
    const double most_ns = count == MOST_OF_MODEL ? best[count - 1].estimated_ns : INFINITY;
    Tiling found;
    if (fastest_that_fits(w, (Tilings){all.items + first, end - first}, most_ns, &found)) {
      int at = count;
      for (; at > 0 && best[at - 1].estimated_ns > found.estimated_ns; at--)
        best[at] = best[at - 1];
      best[at] = found;
      count += count < MOST_OF_MODEL;
    }
    first = end;
  }
  Tunings rivals = {0};
  for (int i = 0; i < count && best[i].estimated_ns <= best[0].estimated_ns * SLOWEST_RIVAL; i++) {
    PUSH(cx, &rivals, tuning_of(w, &best[i]));
    workshop_fit(w, &rivals.items[i]);
  }
  return rivals;
}

// Reshaping

typedef struct {
  Chain *chain;
  Cuts cuts; // the most promising first
} Shapes;

// Columns come in whole vectors, and Winograd's patches in fours.
static int64_t step_of(const Task *last, int axis, int64_t rows) {
  const int64_t unit = extent_largest(last->units[axis]), grain = last->grains[axis];
  if (grain > 1 && (rows >= grain || has_axis(last->column_axes, axis))) return grain;
  if (unit > 1 && rows >= unit) return unit;
  return rows > 8 ? 4 : rows > 4 ? 2 : 1;
}

// Adds the cut of about so many rows along that axis, if there is one and it is new.
static void add_shape(Shapes *shapes, Cut was, int axis, double rows) {
  const Task *last = chain_task(shapes->chain, was.last);
  const int64_t step = step_of(last, axis, (int64_t)rows);
  Cut cut = was;
  cut.axis = axis;
  cut.rows = llround(rows / (double)step) * step;
  if (cut.rows < 1 || cut.rows >= last->rows[axis] || (axis == was.axis && cut.rows == was.rows) ||
      (shapes->cuts.count && shapes->cuts.items[shapes->cuts.count - 1].rows == cut.rows &&
       shapes->cuts.items[shapes->cuts.count - 1].axis == axis))
    return;
  if (chain_grow_to(shapes->chain, cut) &&
      chain_unrolled_trips(shapes->chain) <= MOST_UNROLLED_AT_ALL)
    PUSH(shapes->chain->sequence->graph->cx, &shapes->cuts, cut);
}

static Cuts shapes_of(Chain *chain, Cut cut, Reshaping how) {
  static const double ratios[RESHAPING_COUNT][3] = {[BANDS_TALLER] = {2, 1.5, 1.25},
                                                    [BANDS_SHORTER] = {0.6, 0.5, 0.75},
                                                    [BANDS_TURNED] = {2, 1, 0.5}};
  const Task *last = chain_task(chain, cut.last);
  const double share = (double)cut.rows / (double)last->rows[cut.axis];
  Shapes shapes = {chain};
  for (int axis = 0; axis < CUT_AXES; axis++) {
    if (!last->links[axis] || (axis != cut.axis) != (how == BANDS_TURNED)) continue;
    for (int i = 0; i < COUNT_OF(ratios[how]); i++)
      add_shape(&shapes, cut, axis, ratios[how][i] * share * (double)last->rows[axis]);
  }
  return shapes.cuts;
}

static int64_t estimated_peak(Chain *chain, Cut cut) {
  chain_grow_to(chain, cut);
  return chain_estimate(chain).peak;
}

Tuning rival_reshaped(const Workshop *w, const Tuning *tuning, Reshaping how) {
  Search s;
  const Strategy strategy = workshop_restore(w, tuning, &s);
  const Bill bill = bill_new(&strategy.tiling, s.target);
  Tuning rival = *tuning;
  StoredCuts *cuts = &rival.tiling.cuts;
  *cuts = (StoredCuts){pool_copy(s.cx, cuts->items, cuts->count, sizeof(StoredCut)), cuts->count};
  for (int i = 0, planned = 0; i < cuts->count; i++) {
    const Cut was = cuts->items[i].cut;
    Chain *chain = &bill.chains[was.region];
    const Cuts shapes = shapes_of(chain, was, how);
    for (int k = 0; k < shapes.count && planned < MOST_PLANNED; k++) {
      // An output may lend room, which a chain's own estimate does not know.
      if (estimated_peak(chain, shapes.items[k]) - estimated_peak(chain, was) > w->limits.arena)
        continue;
      planned++;
      cuts->items[i].cut = shapes.items[k];
      if (workshop_fit(w, &rival)) break;
      cuts->items[i].cut = was;
    }
  }
  return rival;
}
