// One tick of an unrolled LSTM or GRU, reduced to what each gate computes:
//
//   gate = function(clip(the state x its weights + each input x its weights + a bias
//                        + the cell state * a peephole + other terms))
//
// This form is the same whether the model used one product or eight, a split or slices, a
// concatenation or a hoisted projection. Gates are in ONNX's order, whatever the model's was.
#pragma once

#include "passes/fuse/cell_pattern.h"
#include "passes/fuse/view.h"

enum { PEEPHOLES = LSTM_CANDIDATE }; // every gate before the candidate may have one

typedef struct {
  View input;              // [B, I]
  View weights[MAX_GATES]; // [I, H]; a base of NULL stands for zeros
} Product;

typedef struct {
  RecurrentAttributes how; // every function is set, the usual ones too; never reversed
  Value *h, *c;            // the new states; a GRU has no c
  Value *previous; // an LSTM's old c or a GRU's old h; NULL where a zero one was folded away
  Extent batch;
  int64_t hidden;
  bool has_gate[MAX_GATES];
  // Gate 0 is 1 minus ONNX's: a GRU's update gate that weighs the candidate and not the old state,
  // or the forget gate of an LSTM that has no input gate of its own.
  bool inverted;
  Product state; // its input's base is NULL when none is known
  VECTOR(Product) inputs;
  View peepholes[PEEPHOLES];                       // [H]; a base of NULL stands for zeros
  Views terms[MAX_GATES];                          // [B, H] each
  double *bias;                                    // [MAX_GATES, H]
  Values biases;                                   // the constants that were summed into it
  Views trained_biases[MAX_GATES];                 // [H] each, and added to it
  const Node *gate_nodes[MAX_GATES], *output_node; // that apply the functions, for blame
  Nodes nodes;                                     // whose work this is
} UnrolledCell;

// After a match of cell_rule's pattern: works out the gates, or says why it cannot. An LSTM's state
// is still among its inputs, because only the recurrence can tell which it is.
Reason cell_read(const Match *match, Cell kind, UnrolledCell *out);
// Whether a cell that is refused is still plainly one, so that the user should hear of it.
bool cell_is_evident(Graph *graph, const UnrolledCell *cell);

// A node that reads an LSTM's new cell state and is no part of it, nor of `next` if that is given.
const Node *cell_state_reader(const UnrolledCell *cell, const UnrolledCell *next);

Reason cell_blame_term(Context *cx, const Value *term); // for being no product with weights
// Blames a term that is computed from `state` and is no product with weights, if there is one.
Reason cell_stray_term(Context *cx, const UnrolledCell *cell, const Value *state);
// Why no gate has a product with the old state.
Reason cell_lacks_state(Context *cx, const UnrolledCell *cell);
