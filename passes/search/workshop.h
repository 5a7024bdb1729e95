// Where `arenac tune` does what needs no clock. It holds the graph as the search saw it, so that a
// Tuning is planned there in milliseconds, where building and timing one takes seconds.
#pragma once

#include "passes/search/tuning.h"
#include "passes/tile/bill.h"

struct Workshop {
  Search search;
  Graph *graph;
  Tuning untuned;
  Limits limits; // of any plan that the tuner keeps
};

// A plan that was profiled. Its times are shares of the untuned plan's.
typedef struct {
  Tuning tuning;
  NodeTimes nodes;
  double total;
} Sample;
typedef VECTOR(Sample) Samples;
typedef VECTOR(Tuning) Tunings;

// workshop.c
Workshop *workshop_open(const Search *s, Graph *graph, const Strategy *chosen);
// The strategy, and a search with the tuning's kernels. Fails if the tiling does not apply.
Strategy workshop_restore(const Workshop *w, const Tuning *tuning, Search *out_search);
// Whether it can be planned within the limits, for which its streaming may be changed.
bool workshop_fit(const Workshop *w, Tuning *tuning);
bool tile_the_same_graph(const StoredTiling *a, const StoredTiling *b);
bool same_cuts(StoredCuts a, StoredCuts b);
static inline bool same_tiling(const StoredTiling *a, const StoredTiling *b) {
  return tile_the_same_graph(a, b) && same_cuts(a->cuts, b->cuts);
}

// rivals.c: tilings that are worth a profile
// From the largest arena to the smallest, whatever the limits: what the cost model is fitted to.
Tunings rivals_far_apart(const Workshop *w);
// The few that fit and that the corrected model finds fastest.
Tunings rivals_of_model(const Workshop *w, const Corrections *corrections);
typedef enum { BANDS_TALLER, BANDS_SHORTER, BANDS_TURNED, RESHAPING_COUNT } Reshaping;
// With every chain changed so, that can be within the limits.
Tuning rival_reshaped(const Workshop *w, const Tuning *tuning, Reshaping how);

// graft.c
// `stock`, but for each stretch in which another sample was faster and which fits. Its times are
// those that it should have.
Sample graft_fastest(const Workshop *w, const Sample *stock, Samples samples);

// calibrate.c
Corrections calibrate(const Workshop *w, Samples samples, double untuned_ns);
