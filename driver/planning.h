// From a model's file to its Plan, as the options ask.
#pragma once

#include "cli/options.h"
#include "driver/alternatives.h"
#include "report/explain.h"

typedef struct {
  Plan *plan;
  const Outline *outline; // NULL unless --why or --dot needs it
  Alternatives alternatives;
  Words subject; // of a tuning file; empty unless one is read or is to be written
} Planned;

// Under --budget it sets aside what the program and its libraries take. On CUDA it drops the
// libraries that do not fit, with a note, by adding them to the context's disabled names.
// Only if it `compares` are the alternatives planned too.
Planned planning_run(Context *cx, const Options *options, bool compares);
