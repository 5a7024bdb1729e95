// `arenac plan --tradeoff`: the plans that --max-arena and --budget choose among.
#pragma once

#include "base/text.h"
#include "passes/search/alternatives.h"

void tradeoffs_print(const Alternatives *alternatives, Text *out);
void tradeoffs_print_json(const Alternatives *alternatives, Text *out);
