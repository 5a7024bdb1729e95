// Fusion, in two rounds, around the decomposition of whatever the target has no kernel for.
#pragma once

#include "ir/target.h"

// Finds composites in their spelled-out forms, and folds batch norms into weights.
void fuse_recognise(Graph *graph, const Target *target);
// Gives convolutions and matmuls their epilogues and prologues, keeping each only where
// target_select still picks the same kernel.
void fuse_epilogues(Graph *graph, const Target *target);
// Joins chains of maps and views into one map, or into the reduction that reads them. As
// the last of the rules, it then works out what each miss has cost.
void fuse_elementwise(Graph *graph, const Target *target);

// The names of all rules, for --disable and the counts, ending with NULL.
const char *const *fuse_rule_names(Context *cx);
// What a rule looks for, in a line; NULL for a name that is no rule's.
const char *fuse_rule_title(const char *name);
