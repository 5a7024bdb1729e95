// The passes that keep a model's narrow types narrow. docs/quantization.md has their rules.
#pragma once

#include "ir/target.h"

// Turns whatever lies between a dequantize and a quantize into arithmetic on the codes themselves.
void use_integers(Graph *graph, const Target *target);
// --weights: rounds a float model's large weights to the target's `weight_format`.
void compress_weights(Graph *graph, const Target *target);

// An input that --weights has replaced.
typedef struct {
  const Node *reader;
  int slot;
  const Value *before;
  WeightFormat format;
  int64_t bytes; // of the codes, scales and zero points
} RoundedWeights;
typedef VECTOR(RoundedWeights) Roundings;
// The first half of compress_weights, which leaves every reader as it is.
Roundings round_weights(Graph *graph, WeightFormat format);
const char *weight_format_name(WeightFormat format); // "float16"

// --cache-type: narrows the key-value caches. Has attention read any narrow one as it is held.
void narrow_caches(Graph *graph, const Target *target);
const char *cache_scales_name(Context *cx, const char *state); // of the state beside int8 codes
// Has products of floats read quantised and half-precision weights as they are stored.
void keep_weights_narrow(Graph *graph, const Target *target);
