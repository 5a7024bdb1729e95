// One evaluation of a reference graph, held against the tensors that a run saved.
#pragma once

#include "driver/doubt.h"
#include "driver/probes.h"
#include "driver/weight_loss.h"

typedef struct {
  Context *cx;
  const Plan *plan;
  const char *folder; // as verify.h describes it
  double tolerance;
  Probes probes;
  bool follows_run; // the reference goes on from each tensor that the run saved
  WeightLoss *loss; // to measure on the way, or NULL

  // Of the evaluation in progress.
  int64_t *sizes; // as far as the reference has run; both graphs number their symbols alike
  Doubts *doubts; // NULL unless it follows the run
} Comparison;

// Leaves in each probe the kindest finding of this evaluation and those before it.
void comparison_run(Comparison *comparison, Graph *reference);
double comparison_allowed_error(const Comparison *comparison, const Probe *probe);

Tensors comparison_load_inputs(const Comparison *comparison, const Graph *reference);

typedef struct {
  const char *name;
  double relative;
} OutputError;
typedef VECTOR(OutputError) OutputErrors;
// The run's outputs, states not counted, against those among a graph's results.
OutputErrors comparison_of_outputs(const Comparison *comparison, const Graph *reference,
                                   Tensors results);
