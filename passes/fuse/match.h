// The one matcher behind every rule. It tries a pattern against a value, backtracking in operand
// order, and on failure keeps the attempt that got furthest. With -vv it prints each step.
#pragma once

#include "passes/fuse/pattern.h"

enum { MAX_MARKS = 96 };
// The capture that match_user binds beforehand. A rule's own captures follow it.
enum { FED = 1, FIRST_CAPTURE };

// A value that the match has captured, or whose producer it has covered.
typedef struct {
  Value *value;
  int capture; // 0 for a covered producer
  bool shared;
} Mark;

typedef struct {
  int progress; // how many pattern nodes had matched; -1 before any failure
  bool near;
  const Value *value;
  const Node *user;       // through which the matcher came to `value`
  const Pattern *pattern; // NULL when all matched, but `value` has a user outside
  const char *expected;   // NULL leaves it to the pattern
  const char *found;      // NULL leaves it to the value
} Failure;

struct Match {
  Graph *graph;
  const char *rule;
  bool quiet; // keeps this attempt out of the trace
  Value *root;
  Mark marks[MAX_MARKS];
  int mark_count, progress, steps_left;
  bool near;
  Failure failure;
};

static inline Match match_new(Graph *graph, const char *rule) {
  return (Match){.graph = graph, .rule = rule};
}
bool match_value(Match *match, const Pattern *pattern, Value *value);
// Matches the result of `user`, with `fed` as the capture FED.
bool match_user(Match *match, const Pattern *pattern, Node *user, Value *fed);

Value *match_get(const Match *match, int capture); // NULL when it was not reached
double match_number(const Match *match, int capture);
Values match_all(const Match *match, int capture); // outermost first
Nodes match_nodes(const Match *match);             // those covered, the root last

// After a failure: the node to blame, and "expected Add, found Sub".
const Node *match_culprit(const Match *match);
const char *match_complaint(const Match *match);

// The words of remarks, which speak of the model and not of the IR.
const char *describe_value(Context *cx, const Value *value); // "Sub", "0.5", "an input"
// Why `value` is not for `user` alone: "is a graph output", "is also used by conv2".
const char *describe_other_use(Context *cx, const Value *value, const Node *user);
// Whether a constant of `type` is `wanted`, as nearly as an exporter would write it.
bool number_is_close(DType type, double number, double wanted);
