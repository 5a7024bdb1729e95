// What every report is about: a plan, and what was asked of it. Reports read it and decide nothing.
// None holds a time or an address, so two of them can be compared line by line.
#pragma once

#include "passes/pipeline.h"
#include "passes/search/growth.h"

typedef struct {
  const char *model; // its file's name
  const Plan *plan;
  const PipelineOptions *limits;
  bool is_library;           // or source, and so no program of its own
  bool shapes_were_given;    // by --dim or --shape, so that they are free to change
  Alternatives alternatives; // zero unless other plans were made
  Growths growths;           // likewise
} Report;
