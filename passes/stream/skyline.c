#include "passes/stream/skyline.h"

typedef struct {
  int node;
  Lifetime steps;
} Branch;

static Branch root_of(const Skyline *skyline) { return (Branch){1, {0, skyline->steps - 1}}; }

static Branch child_of(Branch branch, int side) {
  const int middle = branch.steps.first + (branch.steps.last - branch.steps.first) / 2;
  return (Branch){2 * branch.node + side, side ? (Lifetime){middle + 1, branch.steps.last}
                                               : (Lifetime){branch.steps.first, middle}};
}

static bool covers(Lifetime a, Lifetime b) { return a.first <= b.first && b.last <= a.last; }
static bool meets(Lifetime a, Lifetime b) {
  return max_i64(a.first, b.first) <= min_i64(a.last, b.last);
}

static void settle(Skyline *skyline, Branch branch) {
  skyline->highest[branch.node] =
      skyline->added[branch.node] + max_i64(skyline->highest[child_of(branch, 0).node],
                                            skyline->highest[child_of(branch, 1).node]);
}

static void fill(Skyline *skyline, Branch branch, const int64_t *heights) {
  if (branch.steps.first == branch.steps.last) {
    skyline->highest[branch.node] = heights[branch.steps.first];
    return;
  }
  for (int side = 0; side < 2; side++) fill(skyline, child_of(branch, side), heights);
  settle(skyline, branch);
}

Skyline skyline_new(Context *cx, const int64_t *heights, int steps) {
  const int64_t nodes = 4 * (int64_t)steps + 2;
  Skyline skyline = {steps, NEW_ARRAY(cx, int64_t, nodes), NEW_ARRAY(cx, int64_t, nodes)};
  if (steps) fill(&skyline, root_of(&skyline), heights);
  return skyline;
}

static void add(Skyline *skyline, Branch branch, Lifetime steps, int64_t bytes) {
  if (!meets(steps, branch.steps)) return;
  if (covers(steps, branch.steps)) {
    skyline->added[branch.node] += bytes;
    skyline->highest[branch.node] += bytes;
    return;
  }
  for (int side = 0; side < 2; side++) add(skyline, child_of(branch, side), steps, bytes);
  settle(skyline, branch);
}

void skyline_add(Skyline *skyline, Lifetime steps, int64_t bytes) {
  add(skyline, root_of(skyline), steps, bytes);
}

static int64_t highest(const Skyline *skyline, Branch branch, Lifetime steps) {
  if (!meets(steps, branch.steps)) return INT64_MIN / 2;
  if (covers(steps, branch.steps)) return skyline->highest[branch.node];
  return skyline->added[branch.node] + max_i64(highest(skyline, child_of(branch, 0), steps),
                                               highest(skyline, child_of(branch, 1), steps));
}

int64_t skyline_highest(const Skyline *skyline, Lifetime steps) {
  return max_i64(highest(skyline, root_of(skyline), steps), 0);
}
