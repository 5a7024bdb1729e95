// Plans a model in the ways that were not chosen.
#pragma once

#include "passes/pipeline.h"

// `graph` is as imported, and stays so. The limits of `options` are ignored. A huge graph gets
// none.
Alternatives alternatives_plan(Graph *graph, const Target *target, const PipelineOptions *options,
                               bool lists_tradeoffs);
