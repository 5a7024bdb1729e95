// An exact search that assumes nothing about the items' shapes. Every item sits as low as the
// decisions so far allow; while two pieces overlap, it decides which of them goes beneath the
// other.
#include "solvers/offsets/solvers.h"

// Keeps the memory linear. A search that would go deeper gives up.
enum { DECISIONS_PER_PIECE = 64 };

typedef struct {
  const Piece *below, *above;
  bool reversed; // the other way has been tried
} Decision;

typedef struct {
  Job *job;
  const Model *model;
  int64_t *offsets, *highest;
  Decision *decisions;
  int64_t depth, deadline;
} Pairs;

static bool pairs_spend(Pairs *search, int64_t work) {
  return pack_spend(search->job, work) && search->job->progress.work < search->deadline;
}

static void drop_all(Pairs *search) {
  for (int i = 0; i < search->model->item_count; i++)
    search->offsets[i] = greater(0, search->model->items[i].pin);
}

// Lifts items until every decision holds. Passes that go on and on mean a cycle, which only aligned
// items that hook into each other can ever come out of.
static Outcome settle(Pairs *search) {
  const Model *model = search->model;
  bool cycles_can_end = model->has_overhangs && model->has_alignment;
  for (int64_t pass = 0; pass <= model->item_count || cycles_can_end; pass++) {
    if (!pairs_spend(search, 3 * search->depth + 10)) return SEARCH_GAVE_UP;
    bool moved = false;
    for (const Decision *d = search->decisions; d < search->decisions + search->depth; d++) {
      int item = d->above->item;
      int64_t least = search->offsets[d->below->item] + d->below->top - d->above->bottom;
      if (search->offsets[item] >= least) continue;
      search->offsets[item] = align_up(least, model->items[item].alignment);
      if (search->offsets[item] > search->highest[item]) return SEARCH_EXHAUSTED;
      moved = true;
    }
    if (!moved) return SEARCH_FOUND;
  }
  return SEARCH_EXHAUSTED;
}

// How much room `above` has left after it is lifted over `below`.
static int64_t room_after(const Pairs *search, const Piece *below, const Piece *above) {
  return search->highest[above->item] - (search->offsets[below->item] + below->top - above->bottom);
}

// Finds the overlap that leaves the least room, and puts its roomier way first.
static bool tightest_overlap(Pairs *search, Decision *out) {
  const Model *model = search->model;
  const Piece *end = model->pieces + model->piece_count;
  int64_t least_room = INT64_MAX, work = model->item_count;
  for (const Piece *a = model->pieces; a < end; a++) {
    for (const Piece *b = a + 1; b < end && model->items[b->item].first < a->end; b++, work += 3) {
      int64_t shift = search->offsets[b->item] - search->offsets[a->item];
      if (b->first >= a->end || a->first >= b->end || b->bottom + shift >= a->top ||
          a->bottom >= b->top + shift)
        continue;
      int64_t b_above = room_after(search, a, b), a_above = room_after(search, b, a);
      if (greater(a_above, b_above) >= least_room) continue;
      least_room = greater(a_above, b_above);
      *out = b_above >= a_above ? (Decision){a, b} : (Decision){b, a};
    }
  }
  pack_spend(search->job, work);
  return least_room < INT64_MAX;
}

static Outcome explore(Pairs *search, int64_t most_decisions) {
  drop_all(search);
  for (;;) {
    Outcome outcome = settle(search);
    if (outcome == SEARCH_GAVE_UP) return outcome;
    if (outcome == SEARCH_FOUND) {
      if (search->depth == most_decisions) return SEARCH_GAVE_UP;
      if (!tightest_overlap(search, &search->decisions[search->depth++])) return SEARCH_FOUND;
      continue;
    }
    while (search->depth > 0 && search->decisions[search->depth - 1].reversed) search->depth--;
    if (search->depth == 0) return SEARCH_EXHAUSTED;
    Decision *last = &search->decisions[search->depth - 1];
    *last = (Decision){last->above, last->below, true};
    drop_all(search);
  }
}

Outcome pack_search_pairs(Job *job, const Model *model, int64_t bytes, int64_t budget,
                          int64_t *offsets) {
  Mark mark = job->top;
  int64_t most_decisions = DECISIONS_PER_PIECE * (int64_t)model->piece_count;
  Pairs search = {.job = job,
                  .model = model,
                  .offsets = PACK_NEW(job, int64_t, model->item_count),
                  .highest = PACK_NEW(job, int64_t, model->item_count),
                  .decisions = PACK_NEW(job, Decision, most_decisions),
                  .deadline = job->progress.work + budget};
  for (int i = 0; i < model->item_count; i++)
    search.highest[i] = pack_highest_offset(model, &model->items[i], bytes);
  Outcome outcome = explore(&search, most_decisions);
  for (int i = 0; i < model->item_count && outcome == SEARCH_FOUND; i++)
    offsets[i] = search.offsets[i];
  pack_release(job, mark);
  return outcome;
}
