// The one matcher behind every rule. It tries a pattern against a value, backtracking in operand
// order, and with -vv prints each step. It can also find how a value nearly matches (near.c).
#pragma once

#include "passes/fuse/pattern.h"

enum { MAX_MARKS = 96, MAX_DIFFERENCES = 5, MAX_DROPPED = 6 };
// The capture that match_user binds beforehand. A rule's own captures follow it.
enum { FED = 1, FIRST_CAPTURE };

// A value that the match has captured, or whose producer it has covered.
typedef struct {
  Value *value;
  int capture; // 0 for a covered producer
  bool shared;
} Mark;

// Of two readings that explain as much, the earlier kind is the likelier.
typedef enum {
  DIFFERS_IN_USE,    // an inner value is needed outside
  DIFFERS_IN_DETAIL, // a number, the order of operands, or whatever a guard objects to
  DIFFERS_BY_INSERTION,
  DIFFERS_BY_CHANGE,
  DIFFERS_BY_REMOVAL,
  DIFFERS_IN_OPERAND, // a capture that recurs is another tensor
} DifferenceKind;

typedef struct {
  DifferenceKind kind;
  const Node *node;  // to blame
  const Node *other; // that reads `value`, or that shares the blame for a factor
  const Value *value;
  const Pattern *pattern;
  const char *expected; // NULL leaves it to the pattern
  const char *found;    // NULL leaves it to the value
  const Value *wanted;  // the capture as it was first bound
  double factor;        // that a product has in place of its pattern's
  bool is_repeat;       // of an earlier one, in another place
} Difference;

// What backtracking undoes.
typedef struct {
  int marks, differences, dropped; // how much of each list is in use
  int evidence;                    // nodes, numbers and recurring captures that are as expected
  int doubt;                       // the evidence that it takes to believe the differences
  int mistakes;                    // differences that repeat no earlier one
} Progress;

struct Match {
  Graph *graph;
  const char *rule;
  bool quiet; // keeps this attempt out of the trace
  Value *root;
  int steps_left;
  Progress progress;
  Mark marks[MAX_MARKS];

  struct NearSearch *near; // NULL unless match_nearly is at work
  Difference differences[MAX_DIFFERENCES];
  const Pattern *dropped[MAX_DROPPED]; // operands that went with a changed or removed node
  int lost;                            // how many of the pattern's nodes the graph lacks
};

static inline Match match_new(Graph *graph, const char *rule) {
  return (Match){.graph = graph, .rule = rule};
}
bool match_value(Match *match, const Pattern *pattern, Value *value);
// Matches the result of `user`, with `fed` as the capture FED.
bool match_user(Match *match, const Pattern *pattern, Node *user, Value *fed);

// Whether `value` is mostly `pattern` but not quite. If so, the match holds the best reading, with
// at least one difference. `credit` is evidence that the caller has found around the pattern, and
// `fed` may be NULL.
bool match_nearly(Match *match, const Pattern *pattern, Value *value, Value *fed, int credit);
// Ranks near misses: of two readings of the same nodes, the one with more is the better.
int match_merit(const Match *match);

Value *match_get(const Match *match, int capture); // NULL when it was not reached
double match_number(const Match *match, int capture);
Values match_all(const Match *match, int capture); // outermost first
Nodes match_nodes(const Match *match);             // those covered, the root last

// For a Passage. Both return false when the match is full.
bool match_cover(Match *match, Value *value);
bool match_bind(Match *match, int capture, Value *value);

// Whether a constant of `type` is `wanted`, as nearly as an exporter would write it.
bool number_is_close(DType type, double number, double wanted);
