// Which of the model's own modules a node belongs to. ONNX has no field for that, so it is read
// from what exporters leave behind.
#pragma once

#include "frontend/wire.h"

// A dotted path such as "encoder.layer.0.attention", or NULL. `name` is the node's, or its first
// output's. Ask in the file's order, with one `known` for all the nodes of a model.
const char *module_of_node(Context *cx, Table *known, const NodeProto *node, const char *name);
