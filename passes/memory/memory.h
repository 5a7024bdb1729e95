// The last passes, which turn placed values into a Plan and give its buffers their offsets.
#pragma once

#include "passes/memory/placement.h"

// The steps and the buffers, with their lifetimes. Only weights and io have offsets yet.
Plan *lower_to_plan(const Placement *placement);
// Gives each step its workspace and each arena buffer its offset. Kernels may raise the arena by
// `extra_workspace` bytes, or as far as they like when that is INT64_MAX.
void assign_offsets(Plan *plan, int64_t extra_workspace, bool reuses_bytes);
// Before that: the live peak with each kernel's least workspace, which no arena can be below.
int64_t least_arena_bytes(const Plan *plan);
int64_t *least_live_bytes(const Plan *plan); // the same at each step

// Adds a buffer, under a name that `names` does not hold yet. Without `used`, every run uses all.
Buffer *plan_add_buffer(Plan *plan, Table *names, Buffer buffer);
Table plan_names(const Plan *plan);
void compute_lifetimes(Plan *plan);
// Of a training step, once all its steps are there: their phases, and what each buffer means when.
void assign_categories(Plan *plan);
