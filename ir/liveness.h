// What is alive when, over any numbering of moments: a graph's nodes, a sequence's tasks or a
// plan's steps. The plan's verifier alone works this out for itself.
#pragma once

#include "base/context.h"

typedef struct {
  int first, last; // both inclusive
} Lifetime;

// Sums the bytes alive at each moment. `tally` starts as a zero for each moment and one more, takes
// any number of lifetimes, and holds the sums once it is finished.
void tally_add(Context *cx, int64_t *tally, Lifetime lifetime, int64_t bytes);
void tally_finish(Context *cx, int64_t *tally, int moments);
