// `arenac plan --html`: the plan as one page that needs nothing but a browser.
#pragma once

#include "report/report.h"

void page_print(const Report *report, Text *out);
