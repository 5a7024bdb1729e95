// Runs a Plan with no C compiler: the evaluator computes each step, on the plan's own bytes. Dead
// memory is overwritten after every step, so a wrong lifetime or a wrong alias changes the result.
#pragma once

#include "ir/evaluate.h"
#include "ir/plan.h"

// The inputs give the run's sizes. Every operand must lie within what its buffer uses at those, and
// a failed requirement fails as it does in the evaluator.
Tensors simulate_plan(const Plan *plan, Tensors inputs);
// Asserts that the two agree, within what a different order of rounding explains.
void expect_close(Tensors got, Tensors expected, uint64_t seed);
