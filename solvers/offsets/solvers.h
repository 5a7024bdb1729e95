// The methods that pack_solve combines. Each leaves offsets in units, by item, and frees its own
// scratch memory.
#pragma once

#include "solvers/offsets/model.h"

typedef enum { SEARCH_FOUND, SEARCH_EXHAUSTED, SEARCH_GAVE_UP } Outcome;

// The items by falling length^(1 - t) * size^t, where t is `size_share` / 16; ties go by the other.
int *pack_rank(Job *job, const Model *model, int size_share);

// An item whose pin collides with an earlier one's, or -1. The methods take it that there is none.
int pack_colliding_pin(Job *job, const Model *model);

// Goes through time once, and gives each item the lowest hole above all the pins that is free as it
// starts. Gaps are ignored. This alone finishes even when the job has stopped.
void pack_sweep(Job *job, const Model *model, int64_t *out_offsets);

// Puts the pinned items in place, then each of the others, in `order`, at the lowest offset that is
// free. Returns false if the job stopped first.
bool pack_first_fit(Job *job, const Model *model, const int *order, int64_t *out_offsets);

// Always fills the lowest stretch of the skyline, with the earliest item in `order` that lies
// within it. Then `order` is the order of placing. Returns false if the job stopped first. Gaps and
// pins are ignored, so with pins the offsets are no packing.
bool pack_skyline(Job *job, const Model *model, int *order, int64_t *out_offsets);

// The searches look for a packing within `bytes`, for about `budget` work. `offsets` holds a
// packing, and is only ever replaced by a lower one.

// Exact, but for models with overhangs, where it never claims to be exhausted. It gives up at once
// on more than a few thousand items.
Outcome pack_search(Job *job, const Model *model, int64_t bytes, int64_t budget, int64_t *offsets);

// An exact search for any model, within `bytes`. It is slow beyond a few dozen items.
Outcome pack_search_pairs(Job *job, const Model *model, int64_t bytes, int64_t budget,
                          int64_t *offsets);

// For large models with few busy moments: searches those, and fits the rest around them.
Outcome pack_search_core(Job *job, const Model *model, int64_t bytes, int64_t budget,
                         int64_t *offsets);

// For large models with short lives: searches a portion of the items that moves along in time.
Outcome pack_search_rolling(Job *job, const Model *model, int64_t bytes, int64_t budget,
                            int64_t *offsets);
