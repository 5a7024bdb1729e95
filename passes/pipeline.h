// From an imported Graph to a verified Plan.
#pragma once

#include "passes/search/alternatives.h"
#include "passes/search/options.h"

// Rewrites `graph` in place. Fails with STATUS_LIMIT_MISSED when no plan fits.
Plan *pipeline_run(Graph *graph, const Target *target, const PipelineOptions *options);
// Its two halves. The first ends with the graph that the search starts from. The second searches,
// unless it is given what a search of that graph has found.
void pipeline_optimise(Graph *graph, const Target *target, const PipelineOptions *options);
Plan *pipeline_finish(Graph *graph, const Target *target, const PipelineOptions *options,
                      const Strategy *found_or_null);
// Only the passes before `compress`, which leave the weights as --weights finds them.
void pipeline_prepare_weights(Graph *graph, const Target *target);

Words pipeline_pass_names(Context *cx);   // what --dump-ir takes
Words pipeline_switch_names(Context *cx); // what --disable takes, besides the back ends' own
