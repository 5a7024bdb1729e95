// ONNX's activation functions by name, as operators and as the gate functions of recurrent layers.
#pragma once

#include "ir/build.h"

typedef struct {
  const char *name;
  int parameters;        // how many of alpha and beta it takes
  GateFunction function; // with their defaults
} NamedActivation;

// In any letter case; NULL when there is none.
const NamedActivation *activation_by_name(const char *name);
// The row that `function` came from; NULL for a cell's usual function.
const NamedActivation *activation_by_function(GateFunction function);
