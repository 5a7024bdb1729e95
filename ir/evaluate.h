// The reference interpreter, plain and slow. It folds constants, and is what `arenac verify` and
// the tests hold generated code against.
#pragma once

#include "ir/graph.h"

typedef VECTOR(const Tensor *) Tensors;

// A node that has just been evaluated.
typedef struct {
  const Node *node, *in_run; // as the graph has it, and with this run's sizes for evaluate_node
  Tensors inputs, outputs;
  const int64_t *trips; // of each loop around it, outermost first
  int depth;
} Evaluated;

// Called with each value outside of loops as it is computed. The tensor is valid during the call.
typedef struct {
  void (*see)(void *state, const Value *value, const Tensor *tensor);
  void *state;
  // If not NULL, the same inside loops, with the trip of each loop around it, outermost first.
  void (*see_in_loop)(void *state, const Value *value, const Tensor *tensor, const int64_t *trips,
                      int depth);
  // Called before those, which may then be NULL. It may replace any output by a new tensor of the
  // same type and shape, from which the evaluation goes on.
  void (*amend)(void *state, const Evaluated *evaluated);
} Watcher;

// The results of the graph's body. Fails as a run would: on a bad index or size, or a failed
// check.
Tensors evaluate_graph(Graph *graph, Tensors inputs, const Watcher *watcher_or_null);
// One node without regions or sizes that vary, with a tensor for each input slot that is filled.
Tensors evaluate_node(Context *cx, const Node *node, Tensors inputs);
