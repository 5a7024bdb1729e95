// The ways in which the builder folds a node whose sizes vary. Each takes a node that has one
// output and is not yet in the graph, and returns what stands for that output, or NULL.
#pragma once

#include "ir/build.h"

Value *fold_sizes(Builder *b, const Node *node);
Value *fold_prefix(Builder *b, const Node *node);

// As build_node on constants, but makes no node where the result is too large to fold.
Value *fold_or_null(Builder *b, Primitive primitive, const Attributes *attributes, Values inputs);
// `extents` is of int64, each element an Extent.
Value *build_sizes_as(Builder *b, DType type, const Tensor *extents);
