// The arena's live bytes at each step, as windows come and go. Each operation takes log time.
#pragma once

#include "ir/liveness.h"

typedef struct {
  int steps;
  int64_t *added, *highest; // of a binary tree: to all below a node, and among those
} Skyline;

Skyline skyline_new(Context *cx, const int64_t *heights, int steps);
void skyline_add(Skyline *skyline, Lifetime steps, int64_t bytes);
int64_t skyline_highest(const Skyline *skyline, Lifetime steps); // 0 over no steps
static inline int64_t skyline_peak(const Skyline *skyline) { return skyline->highest[1]; }
