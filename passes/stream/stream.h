// Weights that do not fit stay in their file, and pass through staging buffers in the arena.
#pragma once

#include "ir/plan.h"

// Cuts each product whose weights exceed `staging` into narrower ones, as far as its columns allow.
// A recurrent layer is cut only if its weights exceed all the `room` too.
void split_large_weights(Graph *graph, int64_t staging, int64_t room);

// Makes the arena's live peak and the resident weights fit in `room` if it can, and comes as near
// as it can if not. The plan's arena must have no offsets yet. Returns the bytes loaded in each
// run.
double stream_weights(Plan *plan, int64_t room);
// The weights of the products. However a plan is cut up, each of these bytes is held or loaded.
int64_t product_weight_bytes(const Plan *plan);
