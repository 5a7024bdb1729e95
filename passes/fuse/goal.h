// What the parts of the matcher share: match.c, factors.c for products, near.c for differences.
#pragma once

#include "passes/fuse/match.h"

enum { MAX_OPERANDS = 6 };

// A pattern that a value has yet to match, and the goals that follow it.
typedef struct Goal {
  const Pattern *pattern;
  Value *value;     // NULL where a near miss has nothing for this operand
  const Node *user; // through which the matcher came to it
  int depth;
  const char *expected;
  bool shared, landmark, optional;
  bool is_edge; // the value has just been reached, so an inserted node could lie here
  bool closing; // the operands have matched; what is left is the guard or the coefficient
  const struct Factors *factors; // that a product was found to have
  const struct Goal *next;
} Goal;

typedef struct {
  Value *value;
  const Node *user;
} Operand;

typedef struct {
  Operand items[MAX_OPERANDS];
  int count;
} Operands;

// Matches `goal` and all that follow it, or leaves the match as it was.
bool solve(Match *match, const Goal *goal);
bool solve_from(Match *match, const Pattern *pattern, Value *root, Value *fed, int steps);
// Gives each operand of the goal's pattern one of `operands`, in every way, their own order first.
// Where there are too few, some get nothing.
bool solve_in_any_order(Match *match, const Goal *goal, Operands operands, const Goal *next);
bool solve_product(Match *match, const Goal *goal);

// Both write to the trace. The second returns false; its words may be NULL.
void goal_accept(Match *match, const Goal *goal, int evidence);
bool goal_reject(Match *match, const Goal *goal, const char *expected, const char *found);
bool match_is_traced(const Match *match);

int pattern_arity(const Pattern *pattern);
// Values from an enclosing region are inputs to a match, and never part of it.
const Node *local_producer(const Match *match, const Value *value);
// A use of an inner value that the rewrite would not remove, or NULL.
const Use *use_outside(const Match *match);

// Near misses. Those that try goals return true only if the search is over.

// What a value is made from, by one primitive or by all those of one ONNX node.
typedef struct {
  Operands inputs;
  bool is_heavy; // it does more than bend each element or row: a product, a slice
} Maker;
// Fills `out` with at most two ways to see the node behind `value`, and returns how many.
int near_makers(const Match *match, const Value *value, Maker out[2]);

// Adds a difference, unless the search allows no more. Backtracking takes it away.
bool near_admit(Match *match, Difference difference, bool by_heavy_node);
bool near_admit_variant(Match *match, const Goal *goal);
// Admits the difference, and goes on with `next`.
bool near_excuse(Match *match, Difference difference, const Goal *next);
bool near_insertion(Match *match, const Goal *goal);
bool near_change_or_removal(Match *match, const Goal *goal, bool fits);
bool near_drop(Match *match, const Goal *goal);
bool near_finish(Match *match);
