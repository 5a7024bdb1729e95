// The part of a model that a training step takes.
#pragma once

#include "frontend/body.h"
#include "frontend/import.h"

// The tensor that the loss is or is taken of, and then the outputs that are carried.
Words choose_results(Context *cx, const GraphProto *graph, const TrainedPart *part);
// Fills in each Definition's `purposes` and `is_trained`. No patterns stand for "*".
void choose_trainable(Context *cx, Body *model, Words patterns);
