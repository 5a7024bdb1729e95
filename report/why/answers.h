// The answer for each kind of subject: a heading, labelled lines, and what the passes remarked.
#pragma once

#include "report/why/subjects.h"
#include "report/why/why.h"

void answer_tensor(const Inquiry *inquiry, const Subject *tensor, Text *out);
// The lines of that answer which say where a constant is stored.
void answer_constant(const Report *report, const Value *constant, Origins readers, Text *out);
void answer_node(const Plan *plan, Subjects all, const Subject *node, Text *out);
void answer_module(const Plan *plan, Subjects all, const Module *module, Text *out);
void answer_buffer(const Plan *plan, const Buffer *buffer, Text *out);
void answer_rule(const Graph *graph, const char *rule, Text *out);
