// `arenac plan --json`. docs/report.md lists the fields.
#pragma once

#include "base/text.h"
#include "ir/plan.h"

void plan_json_print(const Plan *plan, Text *out);
