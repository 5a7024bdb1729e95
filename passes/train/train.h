// The passes that make a training step of a model whose weights were imported as states.
#pragma once

#include "ir/target.h"
#include "passes/gradient/gradient.h"
#include "passes/train/options.h"

// Turns result 0, the prediction, into the loss, and adds the input `labels` where that needs it.
void add_loss(Graph *graph, Loss loss);
// Replaces the weights' initial values by random ones.
void initialize_weights(Graph *graph, uint64_t seed);
// Has recurrent layers read their gates in the order in which a trained weight has them.
void adopt_gate_orders(Graph *graph);
// Lays each weight out in the order that the target's kernels read fastest.
void order_weights(Graph *graph, const Target *target);

typedef struct {
  int state; // the weight's
  Gradient gradient;
} WeightGradient;
typedef VECTOR(WeightGradient) WeightGradients;

// The backward pass. It lists the weights that the loss depends on, and fails if there are none.
WeightGradients add_gradients(Graph *graph);
// Has the graph yield each state's next value, or its old one in a step that fails.
void add_optimizer(Graph *graph, WeightGradients gradients, const TrainingOptions *options);
