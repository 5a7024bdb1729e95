// Rewrites that cost next to no time and save nothing by themselves, but let chains go where they
// could not. The result is a variant of the graph, which tiling prices like the graph itself.
#pragma once

#include "passes/sequence/sequence.h"

// Returns whether it changed the graph. If not, nothing that it allocated is in use.
typedef bool Rewrite(Graph *graph, const Target *target);
Rewrite loosen; // runs all the others
Rewrite split_projections, split_at_seams, move_rolls, split_norms, read_copies, read_last_states,
    repeat_feeders;

// pieces.c
// Gives `range` of a value along one of its axes.
typedef Value *TakeRange(Builder *b, void *state, Value *value, int axis, Range range);
// Output 0 of `node` for `range`, from what `take` gives of each input that the range cuts.
Value *build_piece(Builder *b, const Node *node, int axis, Range range, TakeRange *take,
                   void *state);
