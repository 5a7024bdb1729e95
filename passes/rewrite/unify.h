// Gives one spelling to sizes that every run finds equal.
//
// Where the importer cannot prove two extents the same, it requires that of the run, and puts a
// slice between them. Such a slice hides patterns, and keeps tensors from sharing bytes. Once the
// extents are spelled alike it changes nothing, and can go.
#pragma once

#include "ir/graph.h"

// From `mask_length == length`, or from `height/2 == 2*(height/4)` and its like.
void unify_dimensions(Graph *graph);
// Those that measure one value. Returns whether there were any.
bool unify_measures(Graph *graph);
