// Puts a tiling together from the fastest stretches of several. Where two tilings both start a
// stretch, one may go on as the other does, and its time there should be the other's:
//
//   stock    [ chain ][ chain     ] task [ chain   ]
//   scion    [ chain      ][ chain] task [   ][    ]
//            ^                     ^    ^           ^
#include "passes/search/workshop.h"

// Of the stretch's own time, and of the whole run's. Less than either is likely to be noise.
static const double LEAST_GAIN = 0.03, LEAST_SHARE = 0.002;

typedef struct {
  const Workshop *workshop;
  Bill bill;
  Sample stock;
  double *times; // the stock's, by line
} Grafter;

static bool *starts_of(const Grafter *g, StoredCuts stored) {
  Cuts cuts = {0};
  for (int i = 0; i < stored.count; i++) PUSH(g->workshop->search.cx, &cuts, stored.items[i].cut);
  return bill_starts(&g->bill, cuts);
}

static void add_cuts(const Grafter *g, StoredCuts *out, StoredCuts cuts, int first, int end) {
  for (int i = 0; i < cuts.count; i++) {
    const int line = bill_line_of(&g->bill, cuts.items[i].cut);
    if (line >= first && line < end) PUSH(g->workshop->search.cx, out, cuts.items[i]);
  }
}

static void try_stretch(Grafter *g, StoredCuts scion, const double *times, int first, int end) {
  double before = 0, after = 0;
  for (int line = first; line < end; line++) before += g->times[line], after += times[line];
  if (before - after < LEAST_GAIN * before || before - after < LEAST_SHARE * g->stock.total) return;
  const StoredCuts own = g->stock.tuning.tiling.cuts;
  Tuning grafted = g->stock.tuning;
  grafted.tiling.cuts = (StoredCuts){0};
  add_cuts(g, &grafted.tiling.cuts, own, end, g->bill.lines);
  add_cuts(g, &grafted.tiling.cuts, scion, first, end);
  add_cuts(g, &grafted.tiling.cuts, own, 0, first);
  if (same_cuts(grafted.tiling.cuts, own) || !workshop_fit(g->workshop, &grafted)) return;
  g->stock.tuning = grafted;
  g->stock.total -= before - after;
  for (int line = first; line < end; line++) g->times[line] = times[line];
}

static void graft_from(Grafter *g, const Sample *scion) {
  const StoredCuts cuts = scion->tuning.tiling.cuts;
  const bool *ours = starts_of(g, g->stock.tuning.tiling.cuts), *theirs = starts_of(g, cuts);
  const double *times = bill_enter(&g->bill, scion->nodes);
  for (int first = 0, end = 1; end <= g->bill.lines; end++) {
    if (!ours[end] || !theirs[end]) continue;
    try_stretch(g, cuts, times, first, end);
    first = end;
  }
}

Sample graft_fastest(const Workshop *w, const Sample *stock, Samples samples) {
  Search s;
  const Strategy strategy = workshop_restore(w, &stock->tuning, &s);
  Grafter g = {w, bill_new(&strategy.tiling, s.target), *stock};
  g.times = bill_enter(&g.bill, stock->nodes);
  for (const Sample *scion = samples.items; scion < samples.items + samples.count; scion++)
    if (tile_the_same_graph(&scion->tuning.tiling, &stock->tuning.tiling) &&
        !scion->tuning.staging == !stock->tuning.staging)
      graft_from(&g, scion);
  return g.stock;
}
