// Which values of a graph need the range or the digits of float32. docs/precision.md has the rules.
#pragma once

#include "passes/rewrite/precision_roles.h"

typedef struct PrecisionNeeds PrecisionNeeds;

// The answers are for the values and nodes that the graph has now.
const PrecisionNeeds *precision_needs(Graph *graph);
// Whether rounding the value to half precision would lose what a reader needs.
bool value_needs_float32(const PrecisionNeeds *needs, const Value *value);
bool layer_needs_float32(const PrecisionNeeds *needs, const Node *layer);
