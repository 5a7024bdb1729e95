// How a view's layout follows from its input's, and the reverse.
//
// Where two extents must be equal and are different formulas, the builder turns one into the other
// by a slice. That slice drops nothing, so here it counts as a reshape does: what is dense stays
// dense, and its input can be made in its output's place.
#pragma once

#include "ir/graph.h"

// False for a reshape that needs a copy.
bool view_layout(const Node *view, const Layout *input, Layout *out);
// The input's layout that gives the output `wanted`; false if there is none.
bool view_input_layout(const Node *view, const Layout *wanted, Layout *out);
// Turns the layout of a value into that of its root which puts the value there.
bool trace_to_root(const Value *value, Layout *layout);
bool view_only_respells(const Node *view); // whether it is such a slice
