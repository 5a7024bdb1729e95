// Cells that follow one another with the same weights, and the recurrent step that replaces them.
#pragma once

#include "passes/fuse/cell.h"

typedef struct {
  VECTOR(UnrolledCell *)
  cells; // in the order in which they run; their inputs are in the model's order
  const UnrolledCell *model; // has every weight, even those that a zero first state hides
} Layer;

// Gate weights that have been put side by side, for layers that share them.
typedef VECTOR(struct Matrix *) Matrices;

bool product_shares_weights(const Product *a, const Product *b, const bool *gates);

// Why the model's weights do not compute `cell` too. If they do, its inputs are put in their order.
Reason cell_disagreement(Context *cx, UnrolledCell *cell, const UnrolledCell *model);

// Replaces the cells' states by those of one recurrent node, which it returns. The region is left
// in need of region_sort.
Node *layer_replace(Graph *graph, const Layer *layer, const char *rule, Matrices *matrices);
// Replaces a concatenation of a recurrent node's successive states by a view of them all.
void layer_restack(Graph *graph, Node *concat, const char *rule);
