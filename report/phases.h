// A training step's memory by category, over its forward, backward and update phases.
#pragma once

#include "ir/plan.h"
#include "report/json.h"

void phases_print(const Plan *plan, Text *out); // nothing unless it trains
// `categories` at the peak, and for a training step its `phases`.
void phases_print_json(const Plan *plan, JsonLines *lines);
