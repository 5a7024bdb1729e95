// What --weights costs in accuracy, layer by layer.
//
//   begin        round the reference's weights, and keep a copy of the graph that has them whole
//   see          as the reference follows the run: do each layer again with its whole weights
//   accumulate   evaluate the copy, and hold each layer against what was seen
#pragma once

#include "ir/evaluate.h"
#include "ir/target.h"

typedef struct WeightLoss WeightLoss;

WeightLoss *weight_loss_begin(Graph *reference, const Target *target);
void weight_loss_see(WeightLoss *loss, const Evaluated *at);
const Graph *weight_loss_unrounded(const WeightLoss *loss);
Tensors weight_loss_accumulate(WeightLoss *loss, Tensors inputs); // returns the copy's results
void weight_loss_print(const WeightLoss *loss, Text *out);
