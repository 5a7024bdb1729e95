// Tiling lowers the live peak itself, by running a chain of nodes depth first, one band at a time.
//
// A Tiling is only a set of choices with an estimate of what they come to, so thousands can be
// compared without building any. Applying one rewrites a copy of the graph into ordinary loops.
#pragma once

#include "passes/recompute/recompute.h"

// The nodes from `first` to `last`, counting those of one region that are not views. The last one's
// output is cut along `axis`, `rows` positions a trip, and that decides the rest.
typedef struct {
  int first, last;
  int axis;
  int64_t rows;
  int region;    // 0 is the graph's body, and the others count from 1 in the order of their nodes
  bool overlaps; // rows that two trips need are computed by both, and not held over
} Cut;
typedef VECTOR(Cut) Cuts;

typedef struct {
  const Graph *graph; // the one given, or a copy that trades some time for shorter lifetimes
  bool recomputes;
  Cuts cuts; // region by region, the last chain first
  int64_t estimated_peak;
  double estimated_ns;
  int variant;
  const struct Panes *panes; // that the variant was cut into to give `graph`, or NULL
  bool is_frugal;            // it is meant for the target without its luxuries
} Tiling;
typedef VECTOR(Tiling) Tilings;

// The outer of two dimensions: chains whose bands are tiled in turn, along another axis.
typedef struct Panes {
  const Graph *graph;
  Cuts cuts;
  bool overlap; // so that some work is done twice
} Panes;

// Which chains a search takes in.
typedef enum {
  UNTILED,
  USUAL_CHAINS,
  PLAIN_CHAINS, // however much code they need, but with no weights and no sums of floats cut
  ALL_CHAINS,
} Reachable;

Tiling tiling_none(Graph *graph, const Target *target);
// The graph untiled, and then the fastest tiling under each of a falling series of limits. Only a
// thorough list has the slow ones that need a lot of code.
Tilings tilings_list(Graph *graph, const Target *target, bool thorough);
// For a limit that none of those meets: the plainest tilings, whose estimates are the surest.
Tilings tilings_frugal(Graph *graph, const Target *target);
// The tiling with one of its chains in its thinnest bands, along each axis in turn.
Tilings tilings_thinner(const Tiling *tiling, int which_cut, const Target *target);
// The whole graph as one chain, such as a sample at a time, along each axis that allows it.
Tilings tilings_end_to_end(Graph *graph, const Target *target);
Tilings tilings_of_variant(Variant variant, const Target *target); // as a list that is not thorough
Graph *tiling_apply(const Tiling *tiling, const Target *target);

// A Tiling that outlives its graph. The names show whether the positions still mean the same nodes.
typedef struct {
  Cut cut;
  const char *first_name, *last_name;
} StoredCut;

typedef VECTOR(StoredCut) StoredCuts;

typedef struct {
  int variant;
  StoredCuts panes, cuts;
  bool is_frugal;
} StoredTiling;

StoredTiling tiling_store(const Tiling *tiling, const Target *target);
// Returns NULL, or why it does not apply to this graph. The result's estimated peak is not its own.
const char *tiling_restore(Graph *graph, const Target *target, const StoredTiling *stored,
                           Tiling *out);
