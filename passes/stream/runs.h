// How often a run does something, at the largest sizes.
#pragma once

#include "ir/graph.h"

double likely_trips(const Node *loop);
double node_runs(const Node *node); // as if every branch were taken
