// The answer for each kind of subject: a heading, labelled lines, and what the passes remarked.
#pragma once

#include "report/why/fate.h"
#include "report/why/subjects.h"
#include "report/why/why.h"

void answer_tensor(const Inquiry *inquiry, const Subject *tensor, Text *out);
void answer_node(const Plan *plan, Subjects all, const Subject *node, Text *out);
void answer_module(const Plan *plan, Subjects all, const Module *module, Text *out);
void answer_buffer(const Plan *plan, const Buffer *buffer, Text *out);
void answer_rule(const Graph *graph, const char *rule, Text *out);

// Parts of the answer for a tensor: one for a constant, and one for a tensor in the arena.
void answer_constant(const Report *report, const Value *constant, Origins readers, Text *out);
void answer_relief(const Inquiry *inquiry, const Fate *fate, Text *out);
