// The reference interpreter, plain and slow. It folds constants, and is what `arenac verify` and
// the tests hold generated code against.
#pragma once

#include "ir/graph.h"

typedef VECTOR(const Tensor *) Tensors;

// Called with each value outside of loops as it is computed. The tensor is valid during the call.
typedef struct {
  void (*see)(void *state, const Value *value, const Tensor *tensor);
  void *state;
  // If not NULL, the same inside loops, with the trip of each loop around it, outermost first.
  void (*see_in_loop)(void *state, const Value *value, const Tensor *tensor, const int64_t *trips,
                      int depth);
} Watcher;

// The results of the graph's body. Fails as a run would: on a bad index or size, or a failed
// check.
Tensors evaluate_graph(Graph *graph, Tensors inputs, const Watcher *watcher_or_null);
// One node without regions or sizes that vary, with a tensor for each input slot that is filled.
Tensors evaluate_node(Context *cx, const Node *node, Tensors inputs);
