// `arenac plan --json`. docs/report.md lists the fields.
#pragma once

#include "ir/plan.h"
#include "report/json.h"

json_t *plan_json(const Plan *plan);
