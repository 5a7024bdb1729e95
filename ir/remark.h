// What the passes did and declined to do, in the model's own names. The verbose log, --why and the
// fusion counts are all read from this one record.
#pragma once

#include "ir/graph.h"

typedef enum { REMARK_DONE, REMARK_MISSED } RemarkKind;

struct Remark {
  RemarkKind kind;
  const char *rule;   // a fusion rule's or a pass's name
  const char *text;   // "not folded at late_norm: raw_features is a graph output"
  const char *format; // remarks that share one are repeats of each other
  int count;          // how many fusions it stands for: 1 when done, unless the rule says otherwise
  VECTOR(const char *) subjects; // the ONNX nodes and tensors that --why finds it by
};

// Its first subjects are the origins and outputs of `node`, which may be NULL.
Remark *remark(Graph *graph, RemarkKind kind, const char *rule, const Node *node,
               const char *format, ...) PRINTF_LIKE(5, 6);
void remark_about_node(Graph *graph, Remark *remark, const Node *node);
void remark_about_value(Graph *graph, Remark *remark, const Value *value);
