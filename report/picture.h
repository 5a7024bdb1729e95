// --dot: a Graphviz picture of the ONNX nodes, with those that became one step in a box.
#pragma once

#include "ir/graph.h"

void picture_print(Graph *imported, Graph *planned, Text *out);
