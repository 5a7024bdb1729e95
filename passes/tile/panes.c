// The halos and strips of a chain are as long as its rows. Where even one row a trip takes too
// much, the chain is first cut along another axis, into panes:
//
//   +--------+-+--------+-+--------+     A pane holds nothing over for the next, which would take
//   | band   |:|        |:|        |     whole columns. So the columns that both need are computed
//   |--------|:|        |:|        |     twice. Along a batch there are none.
//   | band   |:|        |:|        |
//   +--------+-+--------+-+--------+
//
// The result is an ordinary graph with a loop, whose body is then tiled like any other.
#include "passes/tile/panes.h"

#include "passes/tile/chain.h"

#include <math.h>

enum { LEAST_WORKING_BYTES = 32 << 10, MOST_WHOLES = 4 }; // the latter as a ratio to those bytes

// The largest share of any member's band that the pane before has computed too.
static double overlap_of(const Chain *chain) {
  double most = 0;
  FOR_EACH_MEMBER (index, chain) {
    const Pace *pace = member_pace(chain, index);
    most = fmax(most, (double)(pace_band(pace) - pace->rate) / (double)pace->rate);
  }
  return most;
}

static int64_t bytes_in_wholes(const Chain *chain) {
  return chain_estimate(chain).peak - chain_working_bytes(chain);
}

// Panes that overlap cannot overwrite what they read, and are of no use where that matters.
// Along its own axis a chain can be cut into panes only where they do not overlap, as a batch's.
static void add_panes(Chain *chain, Cut cut, int64_t count, Panes *out) {
  double most_overlap = context_enabled(chain->sequence->graph->cx, "recompute") ? 1 : 0;
  const Task *last = chain_task(chain, cut.last);
  const int64_t wholes = bytes_in_wholes(chain);
  Cut best = {0};
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (!last->links[axis] || has_axis(last->column_axes, axis) || 2 * last->rows[axis] <= count ||
        (count == AS_ITS_BANDS && axis != cut.axis))
      continue;
    const int64_t rows = count == AS_ITS_BANDS
                             ? cut.rows
                             : round_up(ceil_div(last->rows[axis], count), last->grains[axis]);
    const Cut panes = {cut.first, cut.last, axis, rows, .overlaps = true};
    if (rows >= last->rows[axis] || !chain_grow_to(chain, panes) ||
        chain_unrolled_trips(chain) > MOST_UNROLLED_AT_ALL || bytes_in_wholes(chain) > wholes)
      continue;
    const double overlap = overlap_of(chain);
    if (overlap > most_overlap || (best.rows && overlap == most_overlap) ||
        (axis == cut.axis && overlap > 0))
      continue;
    most_overlap = overlap;
    best = panes;
  }
  if (!best.rows) return;
  PUSH(chain->sequence->graph->cx, &out->cuts, best);
  out->overlap |= most_overlap > 0;
}

const Panes *panes_for(const Tiling *tiling, const Target *target, int64_t count) {
  Graph *graph = (Graph *)tiling->graph;
  const PoolMark mark = pool_mark(graph->cx);
  const Sequence sequence = sequence_new(graph, target);
  Chain chain = chain_new(&sequence);
  Panes panes = {graph};
  for (int i = 0; i < tiling->cuts.count; i++) {
    const Cut cut = tiling->cuts.items[i];
    if (cut.region || !chain_grow_to(&chain, cut)) continue;
    const int64_t working = chain_working_bytes(&chain);
    if (working >= LEAST_WORKING_BYTES && MOST_WHOLES * working >= tiling->estimated_peak)
      add_panes(&chain, cut, count, &panes);
  }
  if (panes.cuts.count) return pool_copy(graph->cx, &panes, 1, sizeof panes);
  pool_rewind(graph->cx, mark);
  return NULL;
}
