// The words of remarks, which speak of the model and not of the IR.
#pragma once

#include "passes/fuse/match.h"

const char *describe_value(Context *cx, const Value *value); // "Sub", "0.5", "an input"
const char *describe_pattern(Context *cx, const Pattern *pattern);
const char *describe_use(Context *cx, const Node *user); // "is a graph output", "is also used by c"
const char *maker_name(const Value *value);              // its ONNX node's, or else its own
// Whether two primitives are parts of one ONNX node. Either may be NULL.
bool nodes_share_origin(const Node *a, const Node *b);

// Why a rule did not apply.
typedef struct {
  const Node *node;             // to blame; NULL when there is no reason
  const char *expected, *found; // both NULL when the text has another form
  const char *text;
  const char *key; // the same for reasons that differ only in names
} Reason;

Reason reason_because(const Node *node, const char *text);
Reason reason_expected(Context *cx, const Node *node, const char *expected, const char *found);
Reason reason_used_outside(Context *cx, const Value *value, const Node *outsider);
// The first difference of a near miss, and a word on any others.
Reason reason_of(const Match *near_miss);
