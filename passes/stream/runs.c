#include "passes/stream/runs.h"

double likely_trips(const Node *loop) {
  enum { IF_UNBOUNDED = 100 };
  const int64_t trips = extent_largest(loop->as.loop.trips);
  return trips == INT64_MAX ? IF_UNBOUNDED : (double)trips;
}

double node_runs(const Node *node) {
  double times = 1;
  for (const Node *owner = node->parent->owner; owner; owner = owner->parent->owner)
    if (node_is_loop(owner)) times *= likely_trips(owner);
  return times;
}
