#include "passes/loosen/loosen.h"

bool loosen(Graph *graph, const Target *target) {
  static Rewrite *const rewrites[] = {split_projections, move_rolls,  read_copies,
                                      read_last_states,  split_norms, split_at_seams,
                                      repeat_feeders};
  bool changed = false;
  for (int i = 0; i < COUNT_OF(rewrites); i++) {
    const PoolMark mark = pool_mark(graph->cx);
    if (rewrites[i](graph, target))
      changed = true;
    else
      pool_rewind(graph->cx, mark);
  }
  return changed;
}
