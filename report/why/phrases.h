// The parts that every answer of --why is built from. All results are safe on a terminal.
#pragma once

#include "report/log.h"
#include "report/why/fate.h"
#include "report/wording.h"

// One line of an answer, after its label.
void print_field(Text *out, const char *label, const char *format, ...) PRINTF_LIKE(3, 4);
// The remarks that have any of these subjects, each once.
Remarks remarks_about(Context *cx, Remarks among, Words subjects);
void print_remarks_about(const Graph *graph, Words subjects, Text *out);

const char *names_text(Context *cx, Words names);            // "a, b, c and 4 more", each once
const char *value_text(Context *cx, const Value *value);     // "float32[1,8], 32 B"
const char *origin_text(Context *cx, const Origin *origin);  // "conv1 (Conv), in the module stem"
const char *origin_label(Context *cx, const Origin *origin); // "conv1 (in stem)", or "/stem/Conv"
const char *span_text(Context *cx, int first, int last);     // "step 3", "steps 3 to 5"
const char *step_text(Context *cx, const Step *step);        // "step 3 (conv1 + relu1)"
const char *steps_text(Context *cx, Steps steps);            // the same for one or more
