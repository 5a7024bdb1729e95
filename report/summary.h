#pragma once

#include "report/report.h"

void summary_print(const Report *report, Text *out);
