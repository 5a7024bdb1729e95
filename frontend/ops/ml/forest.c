// Brings the seven tests of ONNX's trees to one.
//
// Any of them cuts the number line into intervals that are true and false by turns. `x < 3` cuts it
// just below 3, and `x in {3, 5}` below and at each member. The decisions are a binary search for
// the interval, so most branches need only one.
#include "frontend/ops/ml/forest.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_TARGETS = 1 << 20 };

Forest forest_new(Call *call, int64_t targets, int leaves, int branches) {
  require_range(call->cx, "the number of targets", targets, 1, MAX_TARGETS);
  Value *x = sample_rows(call, 0);
  if (x->type != TYPE_F64) x = build_cast(call->b, x, TYPE_F32);
  Forest forest = {call, x, targets, FIRST_LEAF + leaves};
  forest.nodes.count = forest.nodes.capacity = forest.first_branch + branches;
  forest.nodes.items = NEW_ARRAY(call->cx, Decision, forest.nodes.count);
  // A leaf leads to itself, so that a sample can wait there while others go deeper.
  for (int i = 0; i < forest.nodes.count; i++)
    forest.nodes.items[i] = (Decision){.high = i, .low = i};
  return forest;
}

// The largest number of the features' type that is at most `bound`.
static double cut_at(const Forest *forest, double bound) {
  if (forest->x->type == TYPE_F64) return bound;
  float nearest = (float)bound;
  return nearest <= bound ? nearest : nextafterf(nearest, -INFINITY);
}

// The largest that is less. Nothing is at most a NaN, so that is the cut below all numbers.
static double cut_below(const Forest *forest, double bound) {
  return bound == -INFINITY ? NAN : cut_at(forest, nextafter(bound, -INFINITY));
}

// Interval i holds the numbers above cut i - 1 and at most cut i.
typedef struct {
  int feature;
  Floats cuts;
  int destinations[2]; // of the even intervals and of the odd ones
  int nan_interval;    // one that leads where a NaN must go
} Intervals;

static Decision decide_among(Forest *forest, const Intervals *line, int first, int last);

static int node_for(Forest *forest, const Intervals *line, int first, int last) {
  if (first == last) return line->destinations[first % 2];
  Decision decision = decide_among(forest, line, first, last);
  PUSH(forest->call->cx, &forest->nodes, decision);
  return forest->nodes.count - 1;
}

static Decision decide_among(Forest *forest, const Intervals *line, int first, int last) {
  int middle = first + (last - first) / 2;
  Decision decision = {line->feature, line->cuts.items[middle]};
  decision.low = node_for(forest, line, first, middle);
  decision.high = node_for(forest, line, middle + 1, last);
  decision.nan_goes_low = line->nan_interval <= middle;
  return decision;
}

static int by_size(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

static Floats cuts_around(const Forest *forest, Floats members) {
  Context *cx = forest->call->cx;
  Floats cuts = {0};
  qsort(members.items, (size_t)members.count, sizeof(double), by_size);
  for (int i = 0; i < members.count; i++) {
    if (i && members.items[i] == members.items[i - 1]) continue;
    PUSH(cx, &cuts, cut_below(forest, members.items[i]));
    PUSH(cx, &cuts, cut_at(forest, members.items[i]));
  }
  return cuts;
}

void forest_set_branch(Forest *forest, int node, Branch branch) {
  BranchTest test = branch.test;
  int64_t features = feature_count(forest->call, forest->x);
  if (branch.feature < 0 || branch.feature >= min_i64(features, INT32_MAX))
    fail(forest->call->cx, "a tree tests feature %lld, and X has %lld", (long long)branch.feature,
         (long long)features);

  // Against a NaN or an empty set, a test is one of membership that no number passes.
  double bound = branch.operands.count ? branch.operands.items[0] : NAN, cuts[2] = {NAN, NAN};
  Intervals line = {(int)branch.feature, {cuts, 2}};
  bool lowest_is_true = test == TEST_NEQ;
  if (!isnan(bound) && test >= TEST_EQ) {
    line.cuts = cuts_around(forest, branch.operands);
  } else if (!isnan(bound)) {
    cuts[0] =
        test == TEST_LT || test == TEST_GTE ? cut_below(forest, bound) : cut_at(forest, bound);
    line.cuts.count = 1;
    lowest_is_true = test == TEST_LEQ || test == TEST_LT;
  }
  line.destinations[!lowest_is_true] = branch.if_true;
  line.destinations[lowest_is_true] = branch.if_false;

  // A NaN is unequal to everything, whatever the branch says of missing values.
  int last = line.cuts.count;
  int nan_destination = branch.nan_is_true || test == TEST_NEQ ? branch.if_true : branch.if_false;
  line.nan_interval = line.destinations[last % 2] == nan_destination ? last : last - 1;
  Decision first = decide_among(forest, &line, 0, last);
  forest->nodes.items[node] = first;
}
