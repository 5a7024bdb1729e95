// Estimates of how large a graph's floats are. Sizes are binary logarithms of magnitudes.
#pragma once

#include "ir/graph.h"

enum { LARGEST_HALF = 16, LEAST_NORMAL_HALF = -14, SIZE_LIMIT = 256 };

// A trait lasts as long as its value is combined only with constants and its like.
enum {
  DELICATE = 1, // a sum, power, exponential, reciprocal or integer: its size is anyone's guess
  FADING = 2,   // comes arbitrarily close to 0, or to 1
  PAIRED = 4,   // a product of two activations, which no weights were trained to keep ordinary
  ALL_TRAITS = DELICATE | FADING | PAIRED,
};

typedef struct {
  double size; // -SIZE_LIMIT for zero and the infinities, which any type holds
  unsigned traits;
  bool is_number; // one constant throughout
  double number;
} Estimate;

typedef struct Sizes Sizes;

const Sizes *estimate_sizes(Graph *graph);
// What is not a float counts as zero, which changes no other estimate.
Estimate estimate_of(const Sizes *sizes, const Value *value);
const Estimate *estimate_terms(const Sizes *sizes, const Node *node); // of its expression
// Whether half precision cannot hold its weights, or it sums squares or worse with light ones.
bool layer_overflows(const Sizes *sizes, const Node *layer);
