// Tiling lowers the live peak itself, by running a chain of nodes depth first, one band at a time.
//
// A Tiling is only a set of choices with an estimate of what they come to, so thousands can be
// compared without building any. Applying one rewrites a copy of the graph into ordinary loops.
#pragma once

#include "passes/recompute/recompute.h"

// The nodes from `first` to `last`, counting those of the graph's body that are not views. The last
// one's output is cut along `axis`, `rows` positions a trip, and that decides the rest.
typedef struct {
  int first, last;
  int axis;
  int64_t rows;
} Cut;

typedef struct {
  const Graph *graph; // the one given, or a copy that trades some time for shorter lifetimes
  bool recomputes;
  VECTOR(Cut) cuts;
  int64_t estimated_peak;
  double estimated_ns;
  int variant;
} Tiling;
typedef VECTOR(Tiling) Tilings;

Tiling tiling_none(Graph *graph, const Target *target);
// The graph untiled, and then the fastest tiling under each of a falling series of limits. Only a
// thorough list has the slow ones that recompute or that need a lot of code.
Tilings tilings_list(Graph *graph, const Target *target, bool thorough);
Tilings tilings_of_variant(Variant variant, const Target *target); // as a list that is not thorough
Graph *tiling_apply(const Tiling *tiling, const Target *target);

// A Tiling that outlives its graph. The names show whether the positions still mean the same nodes.
typedef struct {
  Cut cut;
  const char *first_name, *last_name;
} StoredCut;

typedef struct {
  int variant;
  VECTOR(StoredCut) cuts;
} StoredTiling;

StoredTiling tiling_store(const Tiling *tiling, const Target *target);
// Returns NULL, or why it does not apply to this graph. The result's estimated peak is not its own.
const char *tiling_restore(Graph *graph, const Target *target, const StoredTiling *stored,
                           Tiling *out);
