// The dimensions that change from token to token: the length of a state that grows, and any that
// may go along with it, as the width of a mask does. A target that replays recorded launches has
// its kernels read what follows from these as they start (codegen/late.h).
#pragma once

#include "ir/graph.h"

// Not if a size depends on the data, since such a run cannot be recorded anyway.
bool graph_has_late_sizes(const Graph *graph);
SymbolList extent_late_symbols(const Graph *graph, Extent extent);
static inline bool extent_is_late(const Graph *graph, Extent extent) {
  return extent_late_symbols(graph, extent).count > 0;
}
