// The passes that keep a model's narrow types narrow. docs/quantization.md has their rules.
#pragma once

#include "ir/target.h"

// Turns whatever lies between a dequantize and a quantize into arithmetic on the codes themselves.
void use_integers(Graph *graph, const Target *target);
// --weights: rounds a float model's large weights to the target's `weight_format`.
void compress_weights(Graph *graph, const Target *target);
// Has products of floats read quantised and half-precision weights as they are stored.
void keep_weights_narrow(Graph *graph, const Target *target);
