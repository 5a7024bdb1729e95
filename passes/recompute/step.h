// Recomputation in a training step: its tasks as a problem for solvers/repeats, and the answer as a
// copy of its graph.
#pragma once

#include "passes/sequence/sequence.h"
#include "solvers/repeats/repeats.h"

typedef struct {
  Sequence sequence;
  RepeatProblem problem; // a task for each of the sequence's, and all run whole
} StepProblem;

StepProblem step_problem_new(Graph *graph, const Target *target);
// Each says what tiling is expected to do, and returns false if that is nothing. In the first, all
// runs in bands between one sum across the batch, such as a batch norm's, and the next. In the
// second, only the few tasks around each short-lived tensor that is too large for `limit`.
bool expect_bands_between_sums(StepProblem *step);
bool expect_bands_around_giants(StepProblem *step, int64_t limit);
void expect_no_bands(StepProblem *step);

// The graph with the itinerary's repeats, each just before its first reader, and fused again.
Graph *step_with_repeats(const StepProblem *step, const Itinerary *itinerary);
