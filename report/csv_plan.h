// `arenac plan --csv`: a plan's arena as a problem for `arenac pack` or MiniMalloc.
#pragma once

#include "base/text.h"
#include "ir/plan.h"

void csv_print_plan(const Plan *plan, Text *out);
