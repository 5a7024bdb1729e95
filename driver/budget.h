// What a budget has to cover besides the plan's own memory, and what it gives up to fit.
#pragma once

#include "driver/options.h"

// Both plan copies of `graph`, which is as imported.

// `pipeline` takes the place of the options' own. A CUDA library that is dropped gets a note.
Plan *budget_plan(Graph *graph, const Options *options, const PipelineOptions *pipeline);
// Fills both lists of trade-offs, whatever the options' limits. It tries `rungs` budgets below what
// the default plan takes, and each costs a search.
void budget_list_tradeoffs(Graph *graph, const Options *options, int rungs, Alternatives *out);
