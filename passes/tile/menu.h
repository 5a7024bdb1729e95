// Every way to run a stretch of a region's tasks that is worth choosing among.
#pragma once

#include "passes/tile/chain.h"

typedef struct {
  Cut cut; // with no rows for a task that runs whole
  int64_t peak;
  double ns;
} Option;
typedef VECTOR(Option) Options;

// Appends the chains that end at the task `last`, and have a lower peak than their tasks untiled.
// None is both larger and slower than another of the same tasks.
void add_chains_ending_at(Chain *chain, int last, Reachable chains, Options *out);
