// The fastest tiling of a graph under each of a falling series of limits.
#pragma once

#include "passes/sequence/sequence.h"
#include "passes/tile/tile.h"

// The first is untiled. Each has only its graph, its cuts and its estimates filled in.
Tilings ladder_new(Graph *graph, const Target *target, Reachable chains);

// A sequence for each region that may be tiled, at its number in a Cut.
typedef VECTOR(Sequence *) Sequences;
Sequences sequences_of(Graph *graph, const Target *target);
double runs_of_each_region(const Node *owner); // of a loop or a branch, as far as that is known
