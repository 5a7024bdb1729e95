// From an imported Graph to a verified Plan.
#pragma once

#include "ir/plan.h"

#define WORKSPACE_FAST INT64_MAX

typedef struct {
  int64_t extra_workspace; // how far kernels may raise the peak: 0, a size, or WORKSPACE_FAST
  const char *dump_after;  // a pass whose result is printed to the log, "all", or NULL
} PipelineOptions;

// Rewrites `graph` in place.
Plan *pipeline_run(Graph *graph, const Target *target, const PipelineOptions *options);

typedef VECTOR(const char *) Names;
Names pipeline_pass_names(Context *cx);   // what --dump-ir takes
Names pipeline_switch_names(Context *cx); // what --disable takes, besides the back ends' own
