// Keeps a state's length out of a step's launch, so that a recorded run serves every length. See
// runtime/cuda/late.h.
//
// No kernel has to do this. The program notes which dimensions any launch mentions after all, and
// the host then keeps a graph for each of their values, as it does for other sizes.
#pragma once

#include "codegen/emit.h"

// An extent as a sum. Where the plan has no late sizes or no room for this one, all of it is early.
typedef struct {
  Extent early; // the same at every length
  int number;   // of the late size that is the rest; 0 for none
} Late;

Late late_split(Emitter *e, Extent extent);
// The early part is late_bound(), from which a launch may take its shape.
Late late_split_from_above(Emitter *e, Extent extent);
// The most that it is at any length.
Extent late_bound(const Emitter *e, Extent extent);

// Around the steps. The second writes what stores the late sizes, and tells the host of it.
void late_begin(Emitter *e);
void late_finish(Emitter *e);
