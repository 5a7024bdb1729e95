// The states that a recorded run started from.
#pragma once

#include "ir/evaluate.h"

// Sets the states among `inputs`, which has the graph's other parameters already. They are their
// initial values, or what the run saved in `folder`, or else zeros.
void recorded_states_fill(const Graph *graph, const char *folder, Tensors inputs);
