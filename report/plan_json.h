// `arenac plan --json`. docs/report.md lists the fields.
#pragma once

#include "base/text.h"
#include "report/report.h"

void plan_json_print(const Report *report, Text *out);
