// The two rewrites that recompute, and the tools that they share.
#pragma once

#include "passes/sequence/sequence.h"

// Each returns whether it changed the graph.
bool defer_queries(Graph *graph, const Target *target);
// Takes the largest long-lived tensors, down to about that size halved so many times.
bool recompute_long_lived(Graph *graph, const Target *target, int halvings);

// Builds `node` again on other inputs, just before `before`.
Node *repeat_node(Graph *graph, const Node *node, Node *before, Values inputs);
// The views that lead from its root to `value`, built again over `root`.
Value *repeat_views(Graph *graph, Value *value, Value *root, Node *before);
void remark_repeated(Graph *graph, const Value *root, const Node *reader);

typedef VECTOR(Use) Uses;
Uses uses_by_tasks(Context *cx, const Value *root); // through its views

enum { MOST_REPEATED = 8 }; // tasks, for one tensor

typedef struct {
  Graph *graph;
  Node *before;
  int64_t most_held; // bytes of a root that may be held instead
} Repetition;

// The value again, from the nearest tensors that may be held instead.
Value *repeat_value(const Repetition *r, Value *value);
// How many tasks repeat_value would make, or some number above the most allowed.
int count_repeats(const Repetition *r, const Value *value);

bool defer_large_gradient(Graph *graph, const Target *target); // late_gradient.c
