// The neighbours of a tiling that may be smaller though its estimate says otherwise.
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
