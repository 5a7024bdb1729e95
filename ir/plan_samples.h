// Sets of sizes at which the plan's verifier tests what it cannot prove.
#pragma once

#include "ir/graph.h"

typedef VECTOR(const int64_t *) Samples; // each by Symbol.index

// The same for every call: the corners of the ranges, sizes near them, round ones and arbitrary
// ones. Half are steered towards meeting the graph's requirements. One, where nothing varies.
Samples samples_draw(Graph *graph);
Samples samples_meeting(Context *cx, Samples samples, Requirements requirements);
