// Puts a formula in place of a symbol, throughout a graph.
#pragma once

#include "ir/graph.h"

// In every run that gets far enough to use `symbol`, it equals `replacement`, which is known no
// later and is never larger at the largest sizes.
typedef struct {
  const Symbol *symbol;
  Extent replacement;
} Substitution;
typedef VECTOR(Substitution) Substitutions;

// The model's inputs keep their shapes. A measured symbol's node goes. Changes nothing and returns
// false if some node would then be ill formed, as one in a branch that is never taken may be.
bool graph_substitute(Graph *graph, Substitutions substitutions);
