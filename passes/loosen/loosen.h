// Rewrites that cost next to no time and save nothing by themselves, but let chains go where they
// could not. The result is a variant of the graph, which tiling prices like the graph itself.
#pragma once

#include "passes/sequence/sequence.h"

// Each returns whether it changed the graph. The first runs all the others.
bool loosen(Graph *graph, const Target *target);
bool split_projections(Graph *graph, const Target *target);
bool split_at_seams(Graph *graph, const Target *target);
bool move_rolls(Graph *graph, const Target *target);
bool split_norms(Graph *graph, const Target *target);
bool read_copies(Graph *graph, const Target *target);
bool repeat_feeders(Graph *graph, const Target *target);

// pieces.c
// Gives `range` of a value along one of its axes.
typedef Value *TakeRange(Builder *b, void *state, Value *value, int axis, Range range);
// Output 0 of `node` for `range`, from what `take` gives of each input that the range cuts.
Value *build_piece(Builder *b, const Node *node, int axis, Range range, TakeRange *take,
                   void *state);
