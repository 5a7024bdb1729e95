// Every way to run a stretch of a graph's tasks that is worth choosing among.
#pragma once

#include "passes/tile/chain.h"

typedef struct {
  Cut cut; // with no rows for a task that runs whole
  int64_t peak;
  double ns;
} Option;

typedef struct {
  Sequence sequence;
  VECTOR(Option) options; // in order of their last tasks
  bool thorough;
} Menu;

Menu menu_new(Graph *graph, const Target *target, bool thorough);
