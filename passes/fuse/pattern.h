// Patterns: trees of constant data that describe how a value is computed. For example, x *
// sigmoid(x) with its operands in either order, remembering x:
//
//   static const Pattern silu = MAP(MUL, CAPTURE(X), MAP(SIGMOID, CAPTURE(X)));
//
// Captures are numbered by each rule's own enum. One that appears twice must be one value. Give a
// name to any part that nests more than five deep: clang-tidy's time is exponential in the depth.
#pragma once

#include "passes/fuse/known.h"

typedef struct Match Match;
// Returns NULL to accept `value`, or else what it found there.
typedef const char *Guard(const Match *match, const Value *value);
// Covers the nodes that compute `value` from one argument, and returns that; or else NULL.
typedef Value *Passage(Match *match, Value *value);

typedef enum {
  PATTERN_END,
  PATTERN_ANY,
  PATTERN_CONSTANT,
  PATTERN_NUMBER,
  PATTERN_ANY_NUMBER,
  PATTERN_ANY_SCALAR,
  PATTERN_MAP,
  PATTERN_NODE,
  PATTERN_PASSAGE,
  PATTERN_PRODUCT,
  PATTERN_EITHER,
  PATTERN_EXACT,
  PATTERN_VARIANT,
  PATTERN_VIEWS,
  PATTERN_USE,
  PATTERN_CAPTURE,
  PATTERN_COLLECT,
  PATTERN_GUARD,
  PATTERN_CONDITION,
  PATTERN_CALLED,
  PATTERN_OPTIONAL,
  PATTERN_SHARED,
  PATTERN_LANDMARK,
} PatternKind;

typedef struct Pattern {
  PatternKind kind;
  ScalarOp op;
  Primitive primitive;
  int capture;
  double number;
  const char *text, *found;
  Guard *guard;
  Passage *passage;
  const struct Pattern *operands; // up to a PATTERN_END
} Pattern;

// clang-format off
#define OPERANDS(...) .operands = (const Pattern[]){__VA_ARGS__, {PATTERN_END}}

// Leaves.
#define ANY {PATTERN_ANY}
#define CONSTANT {PATTERN_CONSTANT}
#define NUMBER(x) {PATTERN_NUMBER, .number = (x)} // to the precision of its type
#define ANY_NUMBER {PATTERN_ANY_NUMBER}
#define ANY_SCALAR {PATTERN_ANY_SCALAR} // a number, or one that follows from the sizes
#define CAPTURE(name) AS(name, ANY)

// One scalar operation, or any of that arity for NONE. Operands that commute match in either order.
#define MAP(name, ...) {PATTERN_MAP, .op = OP_##name, OPERANDS(__VA_ARGS__)}
// A primitive and its first inputs.
#define NODE(name, ...) {PATTERN_NODE, .primitive = PRIM_##name, OPERANDS(__VA_ARGS__)}
// A reduction of its operand as it is.
#define REDUCE(name, ...) {PATTERN_NODE, OP_##name, PRIM_REDUCE, OPERANDS(__VA_ARGS__)}
// A function of the operand that only code can recognise. A near miss takes it for one node.
#define PAST(function, ...) PAST_OR_SAY(function, NULL, __VA_ARGS__)
// The same, with a Guard that may have better words for what a near miss found instead.
#define PAST_OR_SAY(function, say, ...) \
  {PATTERN_PASSAGE, .guard = (say), .passage = (function), OPERANDS(__VA_ARGS__)}
// Never matches. As an alternative, it tells a near miss that the others stand for one node.
#define ONE_NODE_OF(...) PAST(NULL, __VA_ARGS__)
// A number times the factors, in any order and grouping, with any divisions by numbers and powers.
#define PRODUCT(coefficient, ...) {PATTERN_PRODUCT, .number = (coefficient), OPERANDS(__VA_ARGS__)}

// The first alternative with which the whole pattern matches.
#define EITHER(...) {PATTERN_EITHER, OPERANDS(__VA_ARGS__)}
// An alternative so short or so common that nothing should count as nearly it.
#define EXACTLY(...) {PATTERN_EXACT, OPERANDS(__VA_ARGS__)}
// An alternative that never matches: a common departure from the pattern, of several nodes, which a
// near miss tells as one difference in these words. Its inner nodes should be OPTIONAL.
#define VARIANT(expected, instead, ...) \
  {PATTERN_VARIANT, .text = (expected), .found = (instead), OPERANDS(OPTIONAL(__VA_ARGS__))}
// The same, with a Guard that words what was found.
#define VARIANT_THAT_SAYS(expected, say, ...) \
  {PATTERN_VARIANT, .text = (expected), .guard = (say), OPERANDS(OPTIONAL(__VA_ARGS__))}
#define THROUGH_VIEWS(...) {PATTERN_VIEWS, OPERANDS(__VA_ARGS__)}
// A named pattern, which may be the one being defined.
#define USE(pattern) {PATTERN_USE, .operands = &(pattern)}

#define AS(name, ...) {PATTERN_CAPTURE, .capture = (name), OPERANDS(__VA_ARGS__)}
// Like AS, but gathers a value each time that it is reached.
#define EACH(name, ...) {PATTERN_COLLECT, .capture = (name), OPERANDS(__VA_ARGS__)}
// Asks `check` once the operand has matched. `expected` says what it wants. A refusal is a near
// miss. The check is not asked after any other difference, so it may rely on the pattern's form.
#define WHERE(check, expected, ...) \
  {PATTERN_GUARD, .guard = (check), .text = (expected), OPERANDS(__VA_ARGS__)}
// Like WHERE, but a refusal means that this is something else altogether. The check is always
// asked, so a capture may be missing or hold anything.
#define ONLY_IF(check, expected, ...) \
  {PATTERN_CONDITION, .guard = (check), .text = (expected), OPERANDS(__VA_ARGS__)}
// What a near miss says was expected here.
#define CALLED(expected, ...) {PATTERN_CALLED, .text = (expected), OPERANDS(__VA_ARGS__)}
// A node that another alternative does without, so that a near miss never finds it changed or gone.
#define OPTIONAL(...) {PATTERN_OPTIONAL, OPERANDS(__VA_ARGS__)}
// May have users outside the match, which no other inner value may.
#define SHARED(...) {PATTERN_SHARED, OPERANDS(__VA_ARGS__)}
// A node that sets the pattern apart, and so counts double as evidence of a near miss.
#define LANDMARK(...) {PATTERN_LANDMARK, OPERANDS(__VA_ARGS__)}
// clang-format on
