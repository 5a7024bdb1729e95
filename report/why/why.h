// --why: what became of one of the model's tensors, nodes or modules, of a buffer, or of a rule.
//
//   subjects.c  everything that has a name, and the search among those names
//   fate.c      where a tensor lies in a plan, and which steps use it
//   tensor.c    the answer for a tensor, helped by constant.c and relief.c
//   answers.c   the answers for the rest
//   why.c       chooses between an answer, a list of matches and a guess
#pragma once

#include "report/report.h"

typedef struct {
  const Report *report;
  Graph *imported; // a copy that no pass has touched
  // What --max-arena min gives, or NULL if it is not known. It may take seconds, so it is called as
  // late as can be, and may show the answer as far as it has come.
  const Plan *(*smallest_plan)(void *planner);
  void *planner;
} Inquiry;

// `typed` is a name or a part of one. Fails if nothing matches, with the nearest names.
void why_print(const Inquiry *inquiry, const char *typed, Text *out);
