// What the passes did and declined to do, read from the graph's remarks.
#pragma once

#include "ir/remark.h"

typedef VECTOR(const Remark *) Remarks;

// The planner's account of each copy would bury the fusions, so it waits for -vv or --why.
bool remark_is_about_memory(const Remark *remark);
Remarks all_remarks(const Graph *graph);
// The fusion rules' misses, in the order that they were found.
Remarks near_misses(const Graph *graph);
MissCost total_miss_cost(Remarks remarks);
// "4 more steps and 1.12 KiB of intermediates". NULL if it is not known.
const char *miss_cost_text(Context *cx, MissCost cost);

// A line for each. Where it `collapses`, a remark that recurs shows in its costliest few, and the
// rest are counted.
void log_print_remarks(Remarks remarks, const char *indent, bool collapses, Text *out);
// -v: each fusion and near miss, and then the counts by rule.
void log_print(const Graph *graph, Text *out);
