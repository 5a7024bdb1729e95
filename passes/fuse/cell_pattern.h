// The patterns that find a cell's gates by what they multiply. cell.c reads their captures.
#pragma once

#include "passes/fuse/rule.h"

enum { MAX_GATES = 4 };
// In ONNX's order.
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE, GRU_RESET_BIAS };

enum {
  FIRST_FUNCTION = FED, // the gate function that was met first, which the others must equal
  GATE = FIRST_CAPTURE, // and one more for each further gate
  PREVIOUS = GATE + MAX_GATES,
  CELL,          // an LSTM's new cell state
  CELL_FUNCTION, // what it makes of that
  CELL_CLIP,
  INVERTED, // gate 0 is 1 minus what is captured for it
  COUPLED,  // an LSTM's forget gate is 1 minus its input gate
  LINEAR,   // the candidate and the cell state may have no curve
  RESET_OPERAND,
  CANDIDATE_CURVE,
};

const Rule *cell_rule(Cell kind); // has no rewrite
// Whether `value` blends two tensors, each a sum, a product or a function of another blend. An SRU
// makes both of its states so, while a GRU has a candidate.
bool is_sru_blend(Graph *graph, Value *value);
// A GRU's reset gate times something. It needs the update gate's function as FED.
extern const Pattern reset_product;
