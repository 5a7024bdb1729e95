// Chooses how to meet the memory limits, by planning the promising ways for real.
#pragma once

#include "passes/search/strategy.h"

// Fails with STATUS_LIMIT_MISSED when no plan fits.
Strategy search_strategy(Graph *graph, const Target *target, const PipelineOptions *options);
