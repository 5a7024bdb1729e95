// When each root is born and last read, with the nodes in their present order. A region's
// parameters take one moment, a node with regions one at each end, and any other node just one.
#pragma once

#include "ir/graph.h"

typedef struct {
  VECTOR(const Node *) node_at; // by moment; NULL for the model's inputs
  int *begin, *end;             // by node id
  int *last_use; // by the id of a root; one read inside a loop lasts as long as the loop
} Timeline;

Timeline timeline_new(Graph *graph);
