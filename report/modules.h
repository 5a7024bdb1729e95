// A plan's memory, grouped by the model's own modules: "layer1.0.conv1" lies in "layer1.0".
#pragma once

#include "ir/plan.h"

typedef struct Module Module;
typedef VECTOR(Module *) Modules;

// Each figure takes in the modules within.
struct Module {
  const char *name; // NULL for the whole model
  Module *parent;
  Modules children; // in the order that they first run
  int step_count;
  int64_t weight_bytes; // a weight that several read counts for the first
  int64_t peak_bytes;   // of its buffers that are alive at the plan's peak
  int64_t live_bytes;   // the most that is alive in the whole arena while it runs,
  int fullest_step;     // and when
};

// The whole model, and then each module before those within it.
Modules modules_of_plan(const Plan *plan);
// Whether the module called `name`, which may be NULL, is `outer` or lies within it.
bool module_is_within(const char *name, const char *outer);
// The modules that `whole` is best divided into, those with most memory first.
Modules module_parts(Context *cx, const Module *whole);
// A table of the first few of them. Nothing if there are none.
void module_print_parts(const Module *whole, const char *title, Text *out);
