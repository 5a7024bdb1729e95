// `arenac plan --tradeoff`: the plans that --max-arena and --budget choose among.
#pragma once

#include "passes/search/alternatives.h"
#include "report/json.h"

void tradeoffs_print(const Alternatives *alternatives, Text *out);
json_t *tradeoffs_json(Context *cx, const Alternatives *alternatives);
