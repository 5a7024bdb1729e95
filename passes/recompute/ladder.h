// The variants of a training step. Each holds less than the last and repeats more.
#pragma once

#include "passes/recompute/recompute.h"

// Lower is better. A plan that nobody has limited takes a saving if this falls, which it does when
// each hundredth of the time buys several hundredths of the memory.
double step_demerit(int64_t bytes, double ns);
static const double SLOWEST_DEFAULT_STEP = 1.06; // of the estimated time with no repeat and no tile

// The best by that measure: one if nothing is to be tiled, and else one more that counts on tiling.
Variants step_variants_nearly_free(Graph *graph, const Target *target, bool tiles);
// Those, and a few more down to the least memory that was found.
Variants step_variants(Graph *graph, const Target *target, bool tiles);
Graph *step_variant_rebuild(Graph *graph, const Target *target, int number);
