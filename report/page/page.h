// `arenac plan --html`: the plan as one page that needs nothing but a browser.
#pragma once

#include "cli/options.h"
#include "driver/alternatives.h"

void page_print(const Plan *plan, const Alternatives *alternatives, const Options *options,
                Text *out);
