// Which measure each node must stay after, however its region is reordered.
//
// A node waits for the sizes that it mentions, and for those of the views that it reads through.
// It may also rest on a requirement over sizes that it does not mention, as x[:n][:5] does once it
// is merged into x[:5]. So a node that varies never overtakes a measure that a requirement needs.
#pragma once

#include "ir/graph.h"

// By node id: the last such measure in the node's own region, or NULL. It stands for the earlier
// ones too, so measures must keep their order.
const Node **find_gates(Graph *graph);
// Moves each view of the region that lies before its gate to just after it.
void hold_views_at_gates(Graph *graph, const Region *region, const Node *const *gates);
