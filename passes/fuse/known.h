// Values that owe nothing to a run's data. Where sizes vary, they stand for what would be constants
// if the sizes were pinned, and the rules must take them alike.
#pragma once

#include "ir/graph.h"

// A constant, or a prefix of one.
static inline bool value_is_known(const Value *value) { return value_at_largest(value) != NULL; }
bool value_is_trained(const Graph *graph, const Value *value);
double number_of(const Value *value); // for which value_is_number holds

// One element, computed from the run's sizes and from numbers alone, such as sqrt(length).
bool value_follows_sizes(const Value *value);
// One that the rules take as they would a number.
static inline bool value_is_scalar(const Value *value) {
  return value_is_number(value, NULL) || value_follows_sizes(value);
}
// Whether it is a size in some type, or with `inverted` one divided by a size.
bool value_is_size(const Value *value, bool inverted, Extent *out);
