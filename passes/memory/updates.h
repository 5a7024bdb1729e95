// Where a training step changes its states. Each is overwritten in place, so its update must follow
// every other reader; and a gradient lives until its update, which should therefore not wait.
#pragma once

#include "ir/graph.h"

// Empty for a graph that does not train.
typedef struct {
  Nodes *readers;      // by node id: the body's other nodes that read the state which it overwrites
  bool *lies_in_state; // by value id: a root that is made in a state's bytes
} Overwrites;
Overwrites find_overwrites(Graph *graph);

// Moves each update as early as it may run. The other nodes keep their order.
void order_updates(Graph *graph);
