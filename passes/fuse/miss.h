// Missed fusions: finding those that are near, telling each once, and working out what they cost.
#pragma once

#include "ir/remark.h"
#include "passes/fuse/words.h"

// "`lead`: the reason". `work` is what would have been one step; --why finds the remark by any of
// it.
Remark *miss_remark(Graph *graph, const char *rule, const char *lead, Reason reason, Nodes work);

// Whether `blamed` lacked this rule's blame of the ONNX node, which it then has.
bool is_first_blame(Context *cx, Table *blamed, const char *rule, const Node *node);

// A way to read some nodes as a rule's pattern.
typedef struct {
  const char *rule;
  const Node *root;
  Reason reason;
  Nodes pattern; // the nodes that it explains
  Nodes work;    // those, and whatever else the rule would have taken in
  int merit;
} NearMiss;
typedef VECTOR(NearMiss) NearMisses;

// Of a pattern that matched, and was then refused. No reading of its nodes could be better.
#define MERIT_OF_A_MATCH INT32_MAX

NearMiss near_miss_of(const Match *near_match);
// Remarks the best reading of each group of nodes, in the model's order.
void near_misses_report(Graph *graph, NearMisses misses);

// The ONNX nodes that remarks have blamed so far, or would have fused, by name.
Table missed_origins(const Graph *graph);

// Fills in each missed fusion's cost, from the steps that do its work in the end.
void misses_price(Graph *graph);
