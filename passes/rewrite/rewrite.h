// The Graph to Graph passes that are not fusion.
#pragma once

#include "base/words.h"
#include "ir/target.h"

// Has the graph carry outputs into the next run's inputs. Each pair is "OUTPUT=INPUT", or a
// pattern for many.
void carry_states(Graph *graph, Words pairs);
// Transposes a state's parameter. A view gives its readers the model's own order of axes.
void hold_in_order(Graph *graph, GraphState *state, Shape order);
// Cuts each of these outputs down to the last position of its sequence.
void keep_last_positions(Graph *graph, Words outputs);
// Removes what changes nothing: dead and repeated nodes, chains of views, neutral operands, and
// slices between sizes that every run finds equal.
void simplify(Graph *graph, const Target *target);
// Only the part of that which makes one of equal `sizes` nodes.
void share_sizes(Graph *graph);
// Rewrites whatever the target has no kernel for, and costly operations that have cheap forms.
void decompose(Graph *graph, const Target *target);
// Has each lookup in a table that is a product's weights, transposed, read those weights.
void tie_embeddings(Graph *graph, const Target *target);
// Undoes that for one node, if it is such a lookup, so that its rows can be read from a file.
void untie_embedding(Graph *graph, Node *node);
// Makes one product of the projections that feed an attention, where the target gains by it.
void join_projections(Graph *graph, const Target *target);
// Computes in float32 the parts of a half-precision model that need its range or its digits.
void widen_halves(Graph *graph, const Target *target);
// Under --precision fp16, stores a float32 model's weights and activations as float16.
void lower_precision(Graph *graph, const Target *target);
// Makes an imported model take and give float16 wherever it takes and gives float32.
void narrow_io(Graph *graph);
// Sets each matrix product's `within_sample`, if the target may have a use for it.
void find_samples(Graph *graph, const Target *target);
