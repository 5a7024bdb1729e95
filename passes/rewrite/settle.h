// Finds values that would be constants if the sizes were pinned, and that the importer could not
// fold. Each function returns what stands for the node's output, or NULL.
#pragma once

#include "ir/build.h"

// arange(n) < n, the mask of a sequence that fills its axis.
Value *settle_full_mask(Builder *b, const Node *node);
// A node whose inputs have all become constants, or prefixes of them, since it was built.
Value *settle_known_inputs(Builder *b, const Node *node);

// Makes one value of equal tables of integers, and of tensors filled with one number. Work on them
// is then seen to be the same.
void share_equal_constants(Graph *graph);
