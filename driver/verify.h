// The comparison behind `arenac verify`: the tensors of a real run against the unoptimised graph.
#pragma once

#include "ir/plan.h"

typedef struct {
  bool agrees;
  const char *text;
} Verdict;

// `folder` holds what one run of the plan's executable left there, as row-major .npy files:
//
//   input_N.npy          the Nth input of the model, states not counted
//   step_S_N.npy         output N of the kernel at step S; absent if the step did not run
//   step_S_N_trip_I.npy  the same on an early trip of a loop; trip_I_J within two loops
//   output_N.npy         the Nth output, likewise
//
// `reference` is a second import of the model, which no pass has touched and which this may change.
// It is evaluated on those inputs, and tensors of the same name are compared by their relative L2
// error; a `tolerance` of 0 chooses one by type and precision.
//
// With --weights the reference's are rounded too, and the text goes on to what that costs. Then
// `tolerance` limits the outputs' error against the float model, and 0 is no limit.
Verdict verify_run(const Plan *plan, Graph *reference, const char *folder, double tolerance);
