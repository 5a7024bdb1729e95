// Nodes and regions whose sizes vary: which symbols they mention, what they are in one run, and
// when their requirements fall due.
#pragma once

#include "ir/graph.h"

typedef struct {
  Context *cx;
  Extent (*apply)(void *state, Extent extent);
  void *state;
} ExtentMap;

static inline void extent_map(Extent *extent, const ExtentMap *map) {
  if (extent_varies(*extent)) *extent = map->apply(map->state, *extent);
}
void shape_map(Shape *shape, const ExtentMap *map);

// These three look at the node's attributes and its operands' shapes, but not into its regions.
bool node_varies(Context *cx, const Node *node);
SymbolList node_symbols(Context *cx, const Node *node);
// A stand-in outside the graph, with numbers in place of formulas.
const Node *node_in_run(Context *cx, const Node *node, RunSizes sizes);

// The symbol that it gives a value to, or NULL.
static inline const Symbol *node_measures(const Node *node) {
  return node->primitive == PRIM_MEASURE ? node->as.symbol : NULL;
}

// Both look in the regions around it too.
Node *region_find_measure(const Region *region, const Symbol *symbol); // NULL if there is none
bool region_sees_measures(const Region *region);

// The dimensions of the run that takes these tensors, by symbol. Fails on one outside its range.
int64_t *sizes_from_inputs(const Graph *graph, const Tensor *const *inputs);

int64_t *sizes_at_largest(const Graph *graph);

// Those to test right after `measure`, or on entering the region if that is NULL.
Requirements requirements_due(Context *cx, const Region *region, const Node *measure);
const char *requirement_text(Context *cx, const Requirement *requirement); // "5 <= length"
SymbolList requirement_symbols(Context *cx, const Requirement *requirement);
// Fails with its message and its symbols' values, unless it holds.
void requirement_test(Context *cx, const Requirement *requirement, RunSizes sizes);
// The first that a run with these dimensions fails before it starts, or NULL.
const Requirement *requirement_unmet_on_entry(const Graph *graph, const int64_t *sizes);
void region_require(Context *cx, Region *region, Requirement requirement); // skips one that it has
