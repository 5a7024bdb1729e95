// From a model's file to its Plan, as the options ask.
#pragma once

#include "driver/options.h"

Graph *import_model(Context *cx, const Options *options);
Graph *import_model_again(Context *cx, const Options *options); // without repeating its notes
Plan *plan_model(Graph *graph, const Options *options);
