// The compiler as a library: options in; a plan, an artefact or an error out.
#pragma once

#include "driver/options.h"

Status driver_import(Context *cx, const Options *options, Graph **out_graph);

// Plans copies of the graph in other ways, and leaves it as imported. What cannot be planned, or
// would take too long, is left out.
Status driver_compare(Graph *graph, const Options *options, bool lists_tradeoffs,
                      Alternatives *out);
// Fills only the two lists of trade-offs, whatever that takes. Rewrites `graph`.
Status driver_list_tradeoffs(Graph *graph, const Options *options, Alternatives *out);
// Rewrites `graph`. The result's own is (*out_plan)->graph.
Status driver_plan(Graph *graph, const Options *options, Plan **out_plan);
