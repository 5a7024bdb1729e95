// Tilings in the thinnest bands, which may be the smallest though their estimates say otherwise.
#include "passes/tile/chain.h"
#include "passes/tile/ladder.h"

Tilings tilings_thinner(const Tiling *tiling, int which, const Target *target) {
  Graph *graph = (Graph *)tiling->graph;
  Context *cx = graph->cx;
  if (tiling->is_frugal) target = target_without_luxuries(cx, target);
  const Cut given = tiling->cuts.items[which];
  Chain chain = chain_new(sequences_of(graph, target).items[given.region]);
  chain_grow_to(&chain, given);
  const double given_ns = chain_estimate(&chain).ns;
  const Task *last = chain_task(&chain, given.last);
  Tilings all = {0};
  for (int axis = 0; axis < CUT_AXES; axis++) {
    const int64_t end = axis == given.axis ? given.rows : last->rows[axis];
    for (int64_t rows = 1; last->links[axis] && rows < end; rows *= 2) {
      const Cut cut = {given.first, given.last, axis, rows, given.region};
      if (!chain_grow_to(&chain, cut) || chain_unrolled_trips(&chain) > MOST_UNROLLED_AT_ALL)
        continue;
      Tiling thinner = *tiling;
      thinner.cuts.items = pool_copy(cx, tiling->cuts.items, tiling->cuts.count, sizeof(Cut));
      thinner.cuts.items[which] = cut;
      thinner.estimated_ns += chain_estimate(&chain).ns - given_ns;
      PUSH(cx, &all, thinner);
      break;
    }
  }
  return all;
}

Tilings tilings_end_to_end(Graph *graph, const Target *target) {
  const Sequence *s = sequences_of(graph, target).items[0];
  const Tiling untiled = tiling_none(graph, target);
  const int last = s->tasks.count - 2; // before the yield
  Chain chain = chain_new(s);
  Tilings all = {0};
  for (int axis = 0; axis < FIRST_SUMMED_AXIS && last > 0; axis++) {
    const Task *task = &s->tasks.items[last];
    const Cut cut = {0, last, axis, 1};
    if (!task->links[axis] || task->rows[axis] < 2 || task->last_reader == last ||
        !chain_grow_to(&chain, cut) || chain_unrolled_trips(&chain) > MOST_UNROLLED_AT_ALL)
      continue;
    const Estimate estimate = chain_estimate(&chain);
    Tiling tiling = untiled;
    PUSH(graph->cx, &tiling.cuts, cut);
    tiling.estimated_peak = estimate.peak;
    tiling.estimated_ns += estimate.ns - chain.untiled.ns;
    PUSH(graph->cx, &all, tiling);
  }
  return all;
}
