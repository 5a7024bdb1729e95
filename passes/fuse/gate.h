// The functions that ONNX lets a cell's gates have, and their clip, as a graph spells them.
#pragma once

#include "passes/fuse/match.h"

typedef struct {
  Value *argument; // NULL when the value is no such thing
  GateFunction function;
  double bound; // of a clip
} GateReading;

// Each covers in `match` the nodes that it reads, if that is not NULL.
GateReading gate_read_curve(Graph *graph, Value *value, Match *match); // any function but Affine
GateReading gate_read_line(Graph *graph, Value *value, Match *match);  // Affine; never fails
GateReading gate_read_clip(Graph *graph, Value *value, Match *match);  // to [-bound, bound]

const char *describe_function(Context *cx, GateFunction function); // "HardSigmoid(0.2, 0.5)"
bool gate_function_is(GateFunction function, const char *name);
bool gate_functions_equal(GateFunction a, GateFunction b);
bool gate_function_is_symmetric(GateFunction function); // 1 - f(x) is f(-x)
