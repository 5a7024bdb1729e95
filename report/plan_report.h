// A Plan for people and for programs.
#pragma once

#include "cli/options.h"
#include "driver/alternatives.h"

// One screen that says whether the model will fit, and what is in the way.
// The flag to try next for less memory; NULL if the arena is empty.
const char *plan_report_advice(const Plan *plan, const Options *options);
void plan_report_text(const Plan *plan, const Alternatives *alternatives, const Options *options,
                      Text *out);
void plan_report_json(const Plan *plan, Text *out);
void plan_report_tradeoffs(Tradeoffs tradeoffs, bool as_json, Text *out);
