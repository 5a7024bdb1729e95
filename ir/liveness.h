// What is alive when, over any numbering of moments: a graph's nodes or a plan's steps. Only the
// plan's verifier works this out for itself, so that one mistake cannot also hide itself.
#pragma once

#include "base/context.h"

typedef struct {
  int first, last; // both inclusive
} Lifetime;

typedef struct LoopSpan LoopSpan;

// Finds lifetimes from a walk through the moments in order. An item lives from its first touch to
// its last, and through the whole of any loop that it is touched both inside and outside of.
typedef struct {
  Context *cx;
  Lifetime *touches;                    // by item
  LoopSpan *open;                       // the innermost loop that has not been left, or NULL
  VECTOR(const LoopSpan *) loop_around; // by moment
} Liveness;

Liveness liveness_new(Context *cx, int items);
// Each starts the next moment and returns it. A loop's own two moments lie outside it.
int liveness_advance(Liveness *liveness);
int liveness_enter_loop(Liveness *liveness);
int liveness_leave_loop(Liveness *liveness);
void liveness_touch(Liveness *liveness, int item); // at the latest moment
// The same, but an item that is read before any other touch holds what an earlier trip left there.
void liveness_read(Liveness *liveness, int item);
// Once every loop has been left. An item that was never touched ends before it begins.
Lifetime liveness_of(const Liveness *liveness, int item);

// Sums the bytes alive at each moment. `tally` starts as a zero for each moment and one more, takes
// any number of lifetimes, and holds the sums once it is finished.
void tally_add(Context *cx, int64_t *tally, Lifetime lifetime, int64_t bytes);
void tally_finish(Context *cx, int64_t *tally, int moments);
