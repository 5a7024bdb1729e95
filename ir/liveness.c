#include "ir/liveness.h"

struct LoopSpan {
  int begin, end;
  LoopSpan *outer;
};

Liveness liveness_new(Context *cx, int items) {
  const Liveness liveness = {cx, NEW_ARRAY(cx, Lifetime, items)};
  for (int i = 0; i < items; i++) liveness.touches[i] = (Lifetime){INT32_MAX, 0};
  return liveness;
}

static int now(const Liveness *liveness) { return liveness->loop_around.count - 1; }

int liveness_advance(Liveness *liveness) {
  PUSH(liveness->cx, &liveness->loop_around, liveness->open);
  return now(liveness);
}

int liveness_enter_loop(Liveness *liveness) {
  LoopSpan *loop = NEW(liveness->cx, LoopSpan);
  *loop = (LoopSpan){.begin = liveness_advance(liveness), .outer = liveness->open};
  liveness->open = loop;
  return loop->begin;
}

int liveness_leave_loop(Liveness *liveness) {
  LoopSpan *loop = liveness->open;
  liveness->open = loop->outer;
  return loop->end = liveness_advance(liveness);
}

void liveness_touch(Liveness *liveness, int item) {
  Lifetime *touches = &liveness->touches[item];
  *touches = (Lifetime){(int)min_i64(touches->first, now(liveness)), now(liveness)};
}

void liveness_read(Liveness *liveness, int item) {
  Lifetime *touches = &liveness->touches[item];
  if (liveness->open && touches->first > touches->last) touches->first = liveness->open->begin;
  liveness_touch(liveness, item);
}

// A loop that holds just one end of the touches is crossed: a later trip needs the item again, or
// an earlier trip may have been the one to write it.
Lifetime liveness_of(const Liveness *liveness, int item) {
  const Lifetime touches = liveness->touches[item];
  if (touches.first > touches.last) return touches;
  Lifetime life = touches;
  for (const LoopSpan *loop = liveness->loop_around.items[touches.last];
       loop && touches.first <= loop->begin; loop = loop->outer)
    life.last = loop->end;
  for (const LoopSpan *loop = liveness->loop_around.items[touches.first];
       loop && touches.last >= loop->end; loop = loop->outer)
    life.first = loop->begin;
  return life;
}

// Until it is finished, a tally holds how much each moment differs from the one before.
void tally_add(Context *cx, int64_t *tally, Lifetime lifetime, int64_t bytes) {
  tally[lifetime.first] = checked_add(cx, tally[lifetime.first], bytes);
  tally[lifetime.last + 1] = checked_add(cx, tally[lifetime.last + 1], -bytes);
}

void tally_finish(Context *cx, int64_t *tally, int moments) {
  for (int i = 1; i <= moments; i++) tally[i] = checked_add(cx, tally[i], tally[i - 1]);
}
