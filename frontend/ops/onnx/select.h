// Keeping some elements of a tensor, so that the size of the result depends on the data.
#pragma once

#include "frontend/ops/compose.h"

// The positions of a mask's true elements, in order. There is room for `extent` of them, which is
// their count once that is measured. Until then it is the mask's length, and zeros follow them.
typedef struct {
  Value *positions, *count;
  Extent extent;
} Selection;

// Whether the operator may measure sizes. One whose results at `slots`, a bit for each, only leave
// a model of fixed sizes hands them back at their upper bound instead.
bool measures_sizes(const Call *call, unsigned slots);
// The size is named after the first of the outputs at `slots` that is wanted.
Selection select_true(Call *call, Value *mask, unsigned slots, int64_t least);
// The positions alone, for an operator's own use. Their measured number is called NODE.`what`.
Value *positions_of_true(Call *call, Value *mask, const char *what);
// An output whose `axis` has the selection's extent.
void set_selected_output(Call *call, int slot, Value *value, int axis, const Selection *selection);
