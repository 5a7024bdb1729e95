// Plans a model again with other ranges for its sizes.
#pragma once

#include "driver/options.h"
#include "passes/search/growth.h"

// For each dimension of `graph` that varies, and each size that --bound bounds; under a limit, also
// for each that a training step is pinned to. Without
// `lists_points` it only finds what fits.
Growths growth_survey(const Graph *graph, const Options *options, bool lists_points);
