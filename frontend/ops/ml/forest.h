// An ensemble of decision trees, whichever way the file encodes it, and its scores as primitives.
#pragma once

#include "frontend/ops/ml/estimator.h"

// Both are numbered as TreeEnsemble numbers them.
typedef enum { TEST_LEQ, TEST_LT, TEST_GTE, TEST_GT, TEST_EQ, TEST_NEQ, TEST_MEMBER } BranchTest;
typedef enum { AGGREGATE_AVERAGE, AGGREGATE_SUM, AGGREGATE_MIN, AGGREGATE_MAX } Aggregate;

// A test as the file has it. It leads to two of the forest's nodes.
typedef struct {
  int64_t feature;
  BranchTest test;
  Floats operands; // the threshold, or the members
  int if_true, if_false;
  bool nan_is_true;
} Branch;

// The one form that every branch is brought to: is the feature at most the threshold?
typedef struct {
  int feature;
  double threshold;
  int high, low; // the next node if it is not, and if it is
  bool nan_goes_low;
} Decision;

typedef struct {
  int leaf;
  int64_t target;
  double weight;
} Vote;

// The nodes are numbered: an empty leaf, the file's leaves, its branches, and then any decisions
// that a branch needs beyond its first.
enum { EMPTY_LEAF, FIRST_LEAF };

typedef struct {
  Call *call;
  Value *x; // [samples, features], of float32 or float64
  int64_t targets;
  int first_branch;
  VECTOR(Decision) nodes;
  VECTOR(int) roots;
  VECTOR(Vote) votes;
} Forest;

// Of the call's first input. Each branch is then set, and the roots and votes are pushed.
Forest forest_new(Call *call, int64_t targets, int leaves, int branches);
void forest_set_branch(Forest *forest, int node, Branch branch);

// From forest_walk.c: float64 [samples, targets]. A target that gets no vote scores 0.
Value *forest_scores(const Forest *forest, Aggregate aggregate);
