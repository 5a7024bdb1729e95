// Everything that a run's sizes are tested for, in one numbered list. The steps make the tests, and
// the host's table explains the one that fails.
#pragma once

#include "ir/plan.h"

typedef struct {
  int after; // the step that it follows, or -1 if the host makes it before the run
  // Either a requirement of a region, or the size that the step has just measured.
  Requirement requirement;
  const Symbol *measured;
} SizeTest;
typedef VECTOR(SizeTest) SizeTests;

SizeTests size_tests(const Plan *plan); // in the order of their steps
