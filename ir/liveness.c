#include "ir/liveness.h"

// Until it is finished, a tally holds how much each moment differs from the one before.
void tally_add(Context *cx, int64_t *tally, Lifetime lifetime, int64_t bytes) {
  tally[lifetime.first] = checked_add(cx, tally[lifetime.first], bytes);
  tally[lifetime.last + 1] = checked_add(cx, tally[lifetime.last + 1], -bytes);
}

void tally_finish(Context *cx, int64_t *tally, int moments) {
  for (int i = 1; i <= moments; i++) tally[i] = checked_add(cx, tally[i], tally[i - 1]);
}
