// A weight that is read again soon stays in its window: through a loop whose every trip reads it,
// and from one step that reads it to the next. That takes room only for so long, so the layers of a
// model can each have all of it in turn. Inner regions are served first, since they repeat most.
#include "passes/stream/windows.h"

#include <stdlib.h>

// A window, and the steps that it would need to be loaded in the region at hand.
typedef struct {
  WeightWindow *window;
  Lifetime steps;
  int order;
  int64_t rank; // the least goes first
  int earlier;  // the same weight's claim before this one
} Claim;
typedef VECTOR(Claim) Claims;

typedef struct {
  Streamer *s;
  Profile profile;
  int64_t ceiling;
  int next_window;
  int *latest; // by weight: its last claim so far in some region
} Holder;

static int compare_ranks(const void *left, const void *right) {
  const Claim *a = left, *b = right;
  return a->rank != b->rank ? (a->rank < b->rank ? -1 : 1) : a->order - b->order;
}

static void sort_claims(Claims claims) {
  if (claims.count) qsort(claims.items, (size_t)claims.count, sizeof(Claim), compare_ranks);
}

static void count_in(Holder *h, const WeightWindow *window, int sign) {
  profile_add(&h->profile, window->steps.first, window->steps.last,
              sign * window_room(h->s, window));
}

// Returns the steps that it had.
static Lifetime move(Holder *h, WeightWindow *window, Lifetime steps) {
  const Lifetime old = window->steps;
  count_in(h, window, -1);
  window->steps = steps;
  count_in(h, window, 1);
  return old;
}

static bool fits(const Holder *h, Lifetime steps, int64_t margin) {
  return profile_max(&h->profile, steps.first, steps.last) + margin <= h->ceiling;
}

static bool moves_with(const WeightWindow *window, const Step *loop) {
  for (const Advance *advance = window->parts; advance; advance = advance->next)
    if (advance->depth == loop->loop_depth) return true;
  return false;
}

static bool hold_all(Holder *h, Claims claims, Lifetime loop) {
  for (Claim *claim = claims.items; claim < claims.items + claims.count; claim++)
    claim->steps = move(h, claim->window, loop);
  if (fits(h, loop, 0)) return true;
  for (Claim *claim = claims.items; claim < claims.items + claims.count; claim++)
    move(h, claim->window, claim->steps);
  return false;
}

// Largest first, and leaving the others room to be read ahead.
static void hold_some(Holder *h, Claims claims, Lifetime loop) {
  int64_t margin = 0;
  for (Claim *claim = claims.items; claim < claims.items + claims.count; claim++) {
    WeightWindow held = *claim->window;
    held.steps = loop;
    claim->rank = -window_room(h->s, &held);
    margin = max_i64(margin, window_room(h->s, claim->window));
  }
  sort_claims(claims);
  for (const Claim *claim = claims.items; claim < claims.items + claims.count; claim++) {
    const Lifetime old = move(h, claim->window, loop);
    if (!fits(h, loop, margin)) move(h, claim->window, old);
  }
}

// Adds to `outer` those that are now loaded before the loop, and those that could be for nothing,
// since each trip reads other parts.
static void hold_through_loop(Holder *h, const Step *step, Claims inner, Claims *outer) {
  const Lifetime loop = {step->index, h->s->sites[step->index].last};
  Claims repeated = {0};
  for (int i = 0; i < inner.count; i++)
    if (!moves_with(inner.items[i].window, step)) PUSH(h->s->cx, &repeated, inner.items[i]);
  if (repeated.count && !hold_all(h, repeated, loop)) hold_some(h, repeated, loop);
  for (int i = 0; i < inner.count; i++) {
    WeightWindow *window = inner.items[i].window;
    if (window->steps.first == loop.first || moves_with(window, step))
      PUSH(h->s->cx, outer, (Claim){window, loop, outer->count});
  }
}

static bool have_same_parts(const Advance *a, const Advance *b, int depth) {
  for (; a && a->depth < depth; a = a->next, b = b->next)
    if (!b || a->depth != b->depth) return false;
  return !b || b->depth >= depth;
}

static WeightWindow *serving(WeightWindow *window) {
  WeightWindow *root = window;
  while (root->joined) root = root->joined;
  if (root != window) window->joined = root;
  return root;
}

static void try_joining(Holder *h, const Claim *earlier, const Claim *later) {
  WeightWindow *first = serving(earlier->window), *second = later->window;
  const Lifetime both = {(int)min_i64(first->steps.first, earlier->steps.first),
                         (int)max_i64(second->steps.last, later->steps.last)};
  count_in(h, second, -1);
  const Lifetime old = move(h, first, both);
  if (fits(h, both, 0)) {
    second->joined = first;
    return;
  }
  move(h, first, old);
  count_in(h, second, 1);
}

// The shortest gaps first. Returns the claims that are left.
static Claims join_neighbours(Holder *h, Claims claims) {
  Claims gaps = {0}, left = {0};
  for (int i = 0; i < claims.count; i++) {
    Claim claim = claims.items[i];
    int *latest = &h->latest[claim.window->weight->id];
    const Claim *earlier = *latest < i ? &claims.items[*latest] : NULL;
    claim.earlier = *latest;
    *latest = i;
    if (!earlier || earlier->window->weight != claim.window->weight ||
        !have_same_parts(earlier->window->parts, claim.window->parts,
                         step_at(h->s, claim.steps.first)->loop_depth))
      continue;
    claim.rank = claim.steps.first - earlier->steps.last;
    PUSH(h->s->cx, &gaps, claim);
  }
  sort_claims(gaps);
  for (int i = 0; i < gaps.count; i++)
    try_joining(h, &claims.items[gaps.items[i].earlier], &gaps.items[i]);
  for (int i = 0; i < claims.count; i++)
    if (!claims.items[i].window->joined) PUSH(h->s->cx, &left, claims.items[i]);
  return left;
}

// Nothing is loaded outside the branch that reads it.
static Claims hold_in_region(Holder *h, int opener, int *out_end) {
  const Streamer *s = h->s;
  Claims claims = {0};
  int index = opener + 1, end;
  for (; index < s->plan->steps.count; index = s->sites[index].last + 1) {
    const Step *step = step_at(s, index);
    if (step->kind == STEP_END || step->kind == STEP_ELSE) break;
    if (step->kind == STEP_LOOP)
      hold_through_loop(h, step, hold_in_region(h, index, &end), &claims);
    if (step->kind == STEP_IF) {
      hold_in_region(h, index, &end);
      hold_in_region(h, end, &end);
    }
    for (; step->kind == STEP_KERNEL && h->next_window < s->windows.count; h->next_window++) {
      WeightWindow *window = s->windows.items[h->next_window];
      if (window->steps.first != index) break;
      if (window_is_used(window))
        PUSH(s->cx, &claims, (Claim){window, window->steps, claims.count});
    }
  }
  *out_end = index;
  return join_neighbours(h, claims);
}

void hold_windows(Streamer *s, int64_t ceiling) {
  Holder h = {s, profile_with_windows(s), ceiling,
              .latest = NEW_ARRAY(s->cx, int, s->plan->buffers.count)};
  int end;
  hold_in_region(&h, TOP_LEVEL, &end);
  for (int i = 0; i < s->reads.count; i++)
    if (s->reads.items[i].window) s->reads.items[i].window = serving(s->reads.items[i].window);
}
