// Some elements of a value as a sum of products and other terms, found through whatever views,
// concatenations and additions lie between.
#pragma once

#include "passes/fuse/view.h"

// input x weights, or just `input` where the weights have no base.
typedef struct {
  View input, weights;
} Summand;

enum { MAX_SUMMANDS = 16 };

typedef struct {
  Context *cx;
  Nodes *nodes;      // gains those that are taken apart
  const Value *wall; // is never taken apart; may be NULL
  Summand items[MAX_SUMMANDS];
  int count;
  bool overflowed;
} Sum;

// Resolves a view, noting the view nodes on the way.
View sum_resolve(Sum *sum, View view);
// Adds the summands of a view of [rows, columns]. False when there are too many.
bool sum_take_apart(Sum *sum, View view);
