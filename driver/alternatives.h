// Plans a model in the ways that were not chosen.
#pragma once

#include "driver/options.h"

// `graph` is as imported, and stays so. The limits of `options` are ignored. A huge graph gets
// none.
Alternatives alternatives_plan(Graph *graph, const Options *options, bool lists_tradeoffs);
