// One step of an unrolled LSTM or GRU, reduced to what each gate computes:
//
//   gate = the state x its weights + each input x its weights + a bias + other terms
//
// This form is the same whether the model used one product or eight, a split or slices, a
// concatenation or a hoisted projection. Gates are in ONNX's order, whatever the model's was.
#pragma once

#include "passes/fuse/match.h"
#include "passes/fuse/view.h"

enum { MAX_GATES = 4 };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_RESET_BIAS };

typedef struct {
  View input;              // [B, I]
  View weights[MAX_GATES]; // [I, H]; a base of NULL stands for zeros
} Product;

typedef struct {
  Cell kind;
  Value *h, *c;    // the new states; a GRU has no c
  Value *previous; // an LSTM's old c or a GRU's old h; NULL where a zero one was folded away
  int64_t batch, hidden;
  bool has_gate[MAX_GATES];
  bool linear_before_reset;
  bool inverted; // a GRU whose update gate weighs the candidate, and not the old state
  Product state; // its input's base is NULL when none is known
  VECTOR(Product) inputs;
  Views terms[MAX_GATES]; // [B, H] each
  double *bias;           // [MAX_GATES, H]
  Values biases;          // the constants that were summed into it
  Nodes nodes;            // whose work this is
} CellStep;

// Matches the gates that compute `h`, and returns the old state, as CellStep.previous, in
// `out_previous`.
bool cell_match(Match *match, Cell kind, Value *h, Value **out_previous);
// After a failed match: whether the user should hear of it.
bool cell_is_near(const Match *failed, Cell kind);
// After a match: works out the gates. An LSTM's state is still among its inputs, because only the
// recurrence can tell which it is. Returns why it cannot, or NULL.
const char *cell_read(const Match *match, Cell kind, CellStep *out);
