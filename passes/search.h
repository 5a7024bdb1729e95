// Chooses among the tilings of a graph by planning the promising ones for real.
#pragma once

#include "passes/pipeline.h"
#include "passes/tile/tile.h"

Tiling search_tiling(Graph *graph, const Target *target, const PipelineOptions *options);
Tradeoffs search_tradeoffs(Graph *graph, const Target *target, const PipelineOptions *options);
