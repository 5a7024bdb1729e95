// The places in a plan that `verify` can hold against the model.
//
// A value's name promises that it holds exactly the elements of that ONNX tensor, and a band's
// lineage that it holds some of its rows. Each such place is a probe.
#pragma once

#include "driver/reference.h"
#include "ir/build.h"
#include "ir/plan.h"

enum { MAX_LOOPS = MAX_REGION_DEPTH + 4 };

// What one evaluation showed of a probe: the first visit that differs, or else the worst.
typedef struct {
  bool is_made, differs;
  Difference difference;
  int64_t trips[MAX_LOOPS];
  Shape shape;       // as the run had it
  int64_t first_row; // of a band
} Finding;

// A tensor of the run: a step's output, a view of one, or an output of the model.
typedef struct Probe {
  const char *name;
  const Value *value;
  const Step *step;             // NULL for an output of the model
  int slot;                     // among the outputs of the one or the other
  const Band *band;             // if it is only some rows of the tensor
  const Step *loops[MAX_LOOPS]; // those around the step, outermost first
  Finding latest, kindest;      // of the evaluation in progress, and of those that are done
  struct Probe *namesake;
} Probe;

// An ONNX tensor that the run may hold.
typedef struct {
  Probe *probes;
  int definitions; // in the reference; past one, the name identifies nothing
  double sum_of_mean_squares;
  int64_t visits;
} Subject;

typedef struct {
  VECTOR(Probe *) all; // the steps' in their order, and then the outputs'
  Table subjects;      // by name
} Probes;

Probes probes_find(const Plan *plan, Graph *reference);
Subject *probes_subject(const Probes *probes, const Value *value); // NULL if the run lacks it

static inline int probe_loop_depth(const Probe *probe) {
  return probe->step ? probe->step->loop_depth : 0;
}
// The order of the run: by the trips of the loops that both are in, and then by step.
bool probe_runs_before(const Probe *a, const Finding *at_a, const Probe *b, const Finding *at_b);
