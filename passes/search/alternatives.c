#include "passes/search/alternatives.h"

Saving alternatives_saving(const Alternatives *alternatives, const Plan *chosen,
                           Technique technique) {
  static const char *const names[] = {"sharing", "fusion", "scheduling", "tiling"};
  const int64_t *before = &alternatives->arena_before[technique];
  if (technique != TECHNIQUE_TILING) return (Saving){names[technique], before[0] - before[1]};
  const bool streams = chosen->resident_bytes < chosen->weight_bytes; // through the arena
  const char *name = streams ? "tiling and streaming" : names[technique];
  if (graph_trains(chosen->graph))
    name = streams ? "recomputation, tiling and streaming" : "recomputation and tiling";
  return (Saving){name, before[0] - chosen->arena_bytes};
}
