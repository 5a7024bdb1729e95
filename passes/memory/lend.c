// An output of the model is idle until the first thing is made in it. Until then it lends its bytes
// to tensors that would otherwise lie in the arena.
//
//   a few targets   for the peak, by bisection; the lowest that is met wins
//   every moment    last to first, since the outputs' own turns at the end decide what fits there
//   its excess      over the target is lent away, the largest storage first
#include "passes/memory/lend.h"

#include <stdlib.h>

enum { MOST_LENDERS = 4, BISECTIONS = 7, NEGLIGIBLE = 128 };

typedef struct {
  Storage *storage;
  int turn; // the first moment at which it holds something of its own
  int element_size;
} Lender;

typedef struct {
  Storage *storage;
  int element_size; // the largest of its tenants', which the lender's address must be aligned to
  const Lender *lender; // or NULL
  int64_t offset;
  bool is_refused; // for good, since loans are only added
} Borrower;
typedef VECTOR(Borrower *) Borrowers;

typedef struct {
  Context *cx;
  Placement *placement;
  Profile *live;
  int moments;
  int64_t *bytes_at; // each of them, before any loan
  Values roots;
  VECTOR(Lender) lenders;
  Borrowers all;          // the last to die first
  Borrower **borrower_of; // by the id of the storage's value
} Lending;

static int64_t padded(const Lending *l, const Storage *storage) {
  return round_up(storage->bytes, l->placement->layouts->target->alignment);
}

static int compare_deaths(const void *left, const void *right) {
  const Storage *a = (*(Borrower *const *)left)->storage, *b = (*(Borrower *const *)right)->storage;
  return a->last != b->last ? b->last - a->last : a->value->id - b->value->id;
}

// A state is never idle.
static void find_lenders(Lending *l) {
  const Graph *graph = l->placement->layouts->graph;
  for (int i = 0; i < region_results(graph->body).count && l->lenders.count < MOST_LENDERS; i++) {
    Storage *result = &l->placement->results[i];
    if (!graph_state_of_result(graph, i) && result->bytes * NEGLIGIBLE >= l->placement->peak)
      PUSH(l->cx, &l->lenders, (Lender){result, l->moments - 1, dtype_size(result->value->type)});
  }
}

static void note_root(Lending *l, Value *root, int born) {
  Storage *storage = l->placement->roots[root->id].storage;
  for (int i = 0; i < l->lenders.count; i++)
    if (l->lenders.items[i].storage == storage)
      l->lenders.items[i].turn = (int)min_i64(l->lenders.items[i].turn, born);
  if (storage->kind == BUFFER_OUTPUT || storage->bytes == 0) return;
  Borrower **borrower = &l->borrower_of[storage->value->id];
  if (!*borrower) {
    *borrower = pool_copy(l->cx, &(Borrower){storage}, 1, sizeof(Borrower));
    PUSH(l->cx, &l->all, *borrower);
  }
  (*borrower)->element_size = (int)max_i64((*borrower)->element_size, dtype_size(root->type));
  PUSH(l->cx, &l->roots, root);
}

// An output is touched only within the run's real size.
static bool ends_within(const Lending *l, const Storage *storage, int64_t offset,
                        const Storage *lender) {
  if (offset + storage->bytes > lender->bytes) return false;
  return !shape_varies(lender->value->shape) ||
         extent_at_most(extent_add(offset, storage_used(l->cx, storage)),
                        storage_used(l->cx, lender));
}

// The lowest offset that is clear of the earlier loans, none of which dies before it is born.
static int64_t lowest_gap(const Lending *l, Borrowers loans, const Borrower *b,
                          const Lender *lender) {
  int64_t offset = 0;
  for (bool moved = true; moved && offset < lender->storage->bytes;) {
    moved = false;
    for (int i = 0; i < loans.count; i++) {
      const Borrower *other = loans.items[i];
      const int64_t end = other->offset + padded(l, other->storage);
      if (other->lender != lender || other->storage->first > b->storage->last ||
          other->offset >= offset + b->storage->bytes || end <= offset)
        continue;
      offset = end, moved = true;
    }
  }
  return offset;
}

// Returns where the borrower would lie, with no lender if nowhere.
static Borrower find_room(const Lending *l, Borrowers loans, Borrower b) {
  for (int i = 0; i < l->lenders.count && !b.lender; i++) {
    const Lender *lender = &l->lenders.items[i];
    if (b.storage->last >= lender->turn || b.element_size > lender->element_size ||
        b.storage->bytes > lender->storage->bytes)
      continue;
    b.offset = lowest_gap(l, loans, &b, lender);
    if (ends_within(l, b.storage, b.offset, lender->storage)) b.lender = lender;
  }
  return b;
}

static bool is_better_loan(const Storage *a, const Storage *b) {
  return a->bytes != b->bytes ? a->bytes > b->bytes : a->first < b->first;
}

// Returns the bytes that it takes off the arena, which are none if nothing fits.
static int64_t lend_one(const Lending *l, Borrowers alive, Borrowers *loans) {
  Borrower *best = NULL, placed = {0};
  for (int i = 0; i < alive.count; i++) {
    Borrower *b = alive.items[i];
    if (b->lender || b->is_refused || (best && !is_better_loan(b->storage, best->storage)))
      continue;
    const Borrower tried = find_room(l, *loans, *b);
    if (tried.lender) best = b, placed = tried;
    b->is_refused = !tried.lender;
  }
  if (!best) return 0;
  *best = placed;
  PUSH(l->cx, loans, best);
  return padded(l, best->storage);
}

static void drop_born_after(Borrowers *borrowers, int moment) {
  int kept = 0;
  for (int i = 0; i < borrowers->count; i++)
    if (borrowers->items[i]->storage->first <= moment)
      borrowers->items[kept++] = borrowers->items[i];
  borrowers->count = kept;
}

// No loan that begins after it can be in anything's way.
static int last_candidate_death(const Lending *l, Borrowers alive, int moment) {
  for (int i = 0; i < alive.count; i++) {
    Borrower *b = alive.items[i];
    b->is_refused = b->is_refused ||
                    !find_room(l, (Borrowers){0}, (Borrower){b->storage, b->element_size}).lender;
    if (!b->lender && !b->is_refused) return b->storage->last;
  }
  return moment;
}

static bool lend_down_to(const Lending *l, int64_t target) {
  Borrowers alive = {0}, loans = {0};
  for (int i = 0; i < l->all.count; i++) {
    l->all.items[i]->lender = NULL;
    l->all.items[i]->is_refused = false;
  }
  for (int moment = l->moments - 1, next = 0; moment >= 0; moment--) {
    for (; next < l->all.count && l->all.items[next]->storage->last >= moment; next++)
      PUSH(l->cx, &alive, l->all.items[next]);
    int64_t excess = l->bytes_at[moment] - target;
    if (excess <= 0) continue;
    drop_born_after(&alive, moment);
    drop_born_after(&loans, last_candidate_death(l, alive, moment));
    for (int i = 0; i < alive.count; i++)
      if (alive.items[i]->lender) excess -= padded(l, alive.items[i]->storage);
    while (excess > 0) {
      const int64_t lent = lend_one(l, alive, &loans);
      if (lent == 0) return false;
      excess -= lent;
    }
  }
  return true;
}

static void move_in(const Lending *l) {
  Placement *p = l->placement;
  for (int i = 0; i < l->roots.count; i++) {
    const Value *root = l->roots.items[i];
    Place *place = &p->roots[root->id];
    const Borrower *b = l->borrower_of[place->storage->value->id];
    if (!b->lender) continue;
    place->storage = b->lender->storage;
    place->layout.offset = extent_add(place->layout.offset, b->offset / dtype_size(root->type));
  }
  for (int i = 0; i < l->all.count; i++) {
    const Storage *storage = l->all.items[i]->storage;
    if (!l->all.items[i]->lender) continue;
    profile_add(l->live, storage->first, storage->last, -padded(l, storage));
    PUSH(l->cx, &p->loans, (Loan){storage->value, l->all.items[i]->lender->storage});
  }
  p->peak = profile_max(l->live, 0, l->moments - 1);
}

void lend_outputs(Placement *placement, const Timeline *timeline, Profile *live) {
  Graph *graph = placement->layouts->graph;
  Lending l = {graph->cx, placement, live, timeline->node_at.count};
  if (!graph_trains(graph)) find_lenders(&l);
  if (l.lenders.count == 0) return;
  l.borrower_of = NEW_ARRAY(l.cx, Borrower *, graph->value_count);
  const Nodes nodes = graph_nodes(graph);
  for (int i = 0; i < nodes.count; i++) {
    const Node *node = nodes.items[i];
    for (int k = 0; k < node->outputs.count && !primitive_is_view(node->primitive); k++)
      note_root(&l, node_output(node, k), timeline->begin[node->id]);
  }
  if (l.all.count == 0) return;
  qsort(l.all.items, (size_t)l.all.count, sizeof(Borrower *), compare_deaths);
  l.bytes_at = NEW_ARRAY(l.cx, int64_t, l.moments);
  for (int i = 0; i < l.moments; i++) l.bytes_at[i] = profile_max(live, i, i);

  int64_t met = placement->peak, missed = met - 1;
  for (int i = 0; i < l.lenders.count; i++) missed -= padded(&l, l.lenders.items[i].storage);
  for (int i = 0; i < BISECTIONS; i++) {
    const int64_t target = i == 0 ? max_i64(missed + 1, 0) : (max_i64(missed, 0) + met) / 2;
    *(lend_down_to(&l, target) ? &met : &missed) = target;
    if (met <= max_i64(missed + 1, 0)) break;
  }
  lend_down_to(&l, met);
  move_in(&l);
}
