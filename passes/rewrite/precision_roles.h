// The kinds of node that the rules of precision tell apart.
#pragma once

#include "ir/halves.h"

// How a node treats the type of its floats.
typedef enum {
  ROLE_EXPRESSION, // a map or a reduction, whose operands may each have a type of their own
  ROLE_MOVE,       // picks or rearranges elements, and rounds none
  ROLE_ROW,        // computes along rows in its operands' one type, with no weights to speak of
  ROLE_LAYER,      // a product or a table: where half precision saves the most
  ROLE_BOUNDARY,   // control flow and sizes, whose operands keep their types as outputs do
} Role;

Role precision_role(const Node *node);

// A product of so few terms that it is a formula, such as a position times a frequency.
bool is_shallow_product(const Node *node);
bool is_self_product(const Node *node); // of a matrix and a view of it
bool is_table_lookup(const Node *node);

// A prefix of a constant is judged as that constant is.
static inline const Value *judged_as(const Value *value) {
  const Value *whole = value_at_largest(value);
  return whole ? whole : value;
}

// The same part of `whole` that `prefix` is of its own constant.
static inline Value *build_prefix_like(Builder *b, Value *whole, const Value *prefix) {
  return build_node(b, PRIM_SLICE, &prefix->producer->as, VALUES(whole)).items[0];
}

static inline bool is_float(const Value *value) { return value && dtype_is_float(value->type); }
