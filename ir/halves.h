// A half-precision node's twin in float32, and folding by it.
#pragma once

#include "ir/build.h"

// A cast that the model spells out, unlike one among the steps of an operator, is meant to round.
bool is_rounded_on_purpose(const Value *value);
Attributes attributes_in_float32(Context *cx, const Node *node);

// Both are for a node whose inputs are all constants.
bool folds_in_float32(const Node *node);
Value *fold_in_float32(Builder *b, const Node *node);
