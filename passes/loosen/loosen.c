#include "passes/loosen/loosen.h"

bool loosen(Graph *graph, const Target *target) {
  bool changed = split_projections(graph, target);
  changed |= move_rolls(graph, target);
  changed |= read_copies(graph, target);
  changed |= split_norms(graph, target);
  changed |= split_at_seams(graph, target);
  if (context_enabled(graph->cx, "recompute")) changed |= repeat_feeders(graph, target);
  return changed;
}
