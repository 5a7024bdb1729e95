// Holds the gradient pass against finite differences, in float64 on the evaluator.
//
//   Trial t = trial_new(seed);
//   Value *x = trial_input(&t, SHAPE(trial_size(&t, 3, 5), 4));
//   trial_check(&t, VALUES(build_unary(&t.b, OP_TANH, x)), "tanh");
//
// The loss is a weighted sum of the outputs, and each element of each input is nudged in turn, so
// keep the tensors small. trial_check also destroys the trial.
#pragma once

#include "passes/gradient/gradient.h"
#include "tests/ir/support.h"

typedef struct {
  Builder b;
  Random random;
  Tensors inputs;        // one for each parameter, at this run's sizes
  Values wanted;         // the parameters to differentiate by
  VECTOR(int64_t) sizes; // of this run, by symbol
  double tolerance;      // relative to a gradient's largest element, or to 1
  bool is_planned;       // also run the backward graph's plan for the CPU, on the plan's own bytes
} Trial;

Trial trial_new(uint64_t seed);
// A dimension that may be from 1 to `largest`, and is `now` in this run. An input must have it.
Extent trial_size(Trial *t, int64_t now, int64_t largest);
Value *trial_input(Trial *t, Shape shape); // wanted, with elements between -1 and 1
Value *trial_input_between(Trial *t, Shape shape, double low, double high);
Value *trial_frozen(Trial *t, Shape shape);                              // an input that is not
Value *trial_indices(Trial *t, Shape shape, int64_t low, int64_t limit); // int64
Value *trial_given(Trial *t, Shape shape, const double *row_major);      // wanted
void trial_check(Trial *t, Values outputs, const char *what);

// For tests of exact values or of the graph's form. Differentiates the sum of `output`, finishes
// the graph with the loss and the wanted inputs' dense gradients as its results, and evaluates it.
Tensors trial_gradients(Trial *t, Value *output);
