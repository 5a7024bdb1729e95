// The sizes of a plan that vary: their ranges, what runs require of them, and what they cost.
#pragma once

#include "report/json.h"
#include "report/report.h"

void sizes_print(const Report *report, Text *out); // nothing where none varies
// A line for each size, on how far it may go under the limit; nothing where there is no limit.
void sizes_print_fits(Growths growths, Text *out);
void sizes_print_json(const Report *report, JsonLines *lines);
