// Chooses a tiling: unasked, or to bring the arena under a limit.
#pragma once

#include "passes/search/strategy.h"

Tiling arena_default_tiling(const Search *s, Graph *graph);
// The default tiling, and then all that are meant to be smaller, fastest first.
Tilings arena_candidates(const Search *s, Graph *graph);
// Fastest first, leaving out those that a faster one clearly beats in memory too.
Tilings tilings_rank(Context *cx, Tilings all);
// No arena is expected to be so far below its estimate. It saves planning the hopeless.
static inline int64_t tiling_least_arena(const Tiling *tiling) {
  return tiling->estimated_peak / 2;
}

// An estimate that is too low keeps better tilings off the list of candidates. This replaces
// `smallest` by any plainer one that has a smaller arena.
void arena_try_frugal(const Search *s, Graph *graph, Trial *smallest);

// The fastest that fits `limit`, a size or ARENA_SMALLEST. Fails if there is none.
Tiling arena_search(const Search *s, Graph *graph, int64_t limit);
// The plans that such limits choose among, each smaller and slower than the last.
Tradeoffs arena_tradeoffs(const Search *s, Tilings candidates);
