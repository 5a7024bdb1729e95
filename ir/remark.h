// What the passes did and declined to do, in the model's own names. The verbose log, --why and the
// fusion counts are all read from this one record.
#pragma once

#include "ir/graph.h"

typedef enum { REMARK_DONE, REMARK_MISSED } RemarkKind;

// What a missed fusion leaves in the graph once all other fusion is done, before any tiling.
typedef struct {
  bool known;    // false for what is not a missed fusion
  int steps;     // more than the fused form would take
  int64_t bytes; // of the tensors that those steps store only for each other
  bool per_trip; // in a loop's body
} MissCost;

struct Remark {
  RemarkKind kind;
  const char *rule;   // a fusion rule's or a pass's name
  const char *text;   // "not folded at late_norm: raw_features is a graph output"
  const char *format; // remarks that share one are repeats of each other
  int count;          // how many fusions it stands for: 1 when done, unless the rule says otherwise
  VECTOR(const char *) subjects; // the ONNX nodes and tensors that --why finds it by

  // Of a missed fusion. The text holds the first three, and never the cost.
  const char *differing;        // the ONNX node to blame
  const char *expected, *found; // "Add of the kept and the new cell state", "Sub"; or both NULL
  Nodes work;                   // what would have been fused; only their origins stay meaningful
  bool joins_a_neighbour;       // the fused form is no step of its own, and none is in `work`
  MissCost cost;
};

// Its first subjects are the origins and outputs of `node`, which may be NULL.
Remark *remark(Graph *graph, RemarkKind kind, const char *rule, const Node *node,
               const char *format, ...) PRINTF_LIKE(5, 6);
void remark_about_node(Graph *graph, Remark *remark, const Node *node);
void remark_about_value(Graph *graph, Remark *remark, const Value *value);
// How many fusions a rule made, or how many times it missed.
int64_t remarks_count(const Graph *graph, RemarkKind kind, const char *rule);
