// Tells the user what the passes did and declined to do, from the graph's remarks. Nothing here
// holds a time or an address, so two logs can be compared line by line.
#pragma once

#include "ir/graph.h"

// The model's own nodes and the tensors between them, which the passes do not keep.
typedef struct Outline Outline;
// To be called on the graph as imported, and only where --why or the picture will need it.
Outline *explain_outline(Graph *graph);

// The rest take the graph as the passes left it.

// The sum of what `rule` did.
int64_t explain_count(const Graph *graph, const char *rule);
// --why: everything tried on one ONNX node or tensor, and what became of it. Returns false, and
// writes nothing, when nothing that runs or was remarked on has that name.
bool explain_why(Graph *graph, const Outline *outline, const char *name, Text *out);
