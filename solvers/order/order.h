// Orders the tasks of a dependency graph so that few bytes are alive at once. It knows nothing of
// the IR.
#pragma once

#include "base/context.h"

typedef VECTOR(int) Indices;

// A block of bytes lives from the task that makes it to the last one that reads it. With no reader
// it dies at its maker.
typedef struct {
  int64_t size;
  bool kept; // it lives to the end
} OrderBlock;

typedef struct {
  Indices after;        // tasks that must run first, all of them earlier in the problem
  Indices reads, makes; // blocks, each listed once; every block has one maker
  Indices overwritable; // reads that makes[0] takes the place of, if this is their last reader
  int64_t workspace;    // alive during this task alone
} OrderTask;

typedef struct {
  VECTOR(OrderTask) tasks; // in a valid order
  VECTOR(OrderBlock) blocks;
} OrderProblem;

int64_t order_peak(Context *cx, const OrderProblem *problem, const int *order);
// A permutation of the tasks whose peak is never above that of the problem's own order. The effort
// is counted in work and near linear in the size, so the result is reproducible.
int *order_solve(Context *cx, const OrderProblem *problem);
