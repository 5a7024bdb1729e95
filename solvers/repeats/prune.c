// A simulation drops what later turns out to have fitted. This puts it back.
#include "solvers/repeats/itinerary.h"

#include <stdlib.h>

typedef struct {
  double worth; // the cost saved for each byte held
  int copy;
} Chance;

static int compare_chances(const void *left, const void *right) {
  const Chance *a = left, *b = right;
  return a->worth != b->worth ? (a->worth < b->worth) - (a->worth > b->worth) : a->copy - b->copy;
}

// The repeats that make one block, of which there is an earlier copy.
static int list_chances(const RepeatProblem *problem, const Itinerary *itinerary,
                        const Ledger *ledger, Chance *out) {
  int count = 0;
  for (int i = 0; i < ledger->copies.count; i++) {
    const Copy *copy = &ledger->copies.items[i];
    const RepeatTask *task = task_of_run(problem, itinerary, copy->run);
    if (copy->earlier >= 0 && task->makes.count == 1)
      out[count++] = (Chance){task->cost / (double)problem->blocks.items[copy->block].size, i};
  }
  if (count) qsort(out, (size_t)count, sizeof *out, compare_chances);
  return count;
}

// The earlier copy is charged in full from its last reading to the repeat, both included, since it
// may have been overwritten at the one, and a repeat in bands may have taken no room.
static bool bridge(Ledger *ledger, const Copy *copy, int64_t size, int64_t limit) {
  const Copy *earlier = &ledger->copies.items[copy->earlier];
  if (ledger_peak(ledger, earlier->last, copy->first) + size > limit) return false;
  for (int at = earlier->last; at <= copy->first; at++) ledger->live[at] += size;
  return true;
}

// One sweep takes no credit for what a removed repeat no longer reads. Returns whether any went.
static bool prune_once(Context *cx, const RepeatProblem *problem, int64_t limit,
                       Itinerary *itinerary) {
  const PoolMark mark = pool_mark(cx);
  Ledger ledger = ledger_new(cx, problem, itinerary);
  Chance *chances = NEW_ARRAY(cx, Chance, ledger.copies.count);
  bool *goes = NEW_ARRAY(cx, bool, itinerary->runs.count);
  const int count = list_chances(problem, itinerary, &ledger, chances);
  for (int i = 0; i < count; i++) {
    const Copy *copy = &ledger.copies.items[chances[i].copy];
    goes[copy->run] = bridge(&ledger, copy, problem->blocks.items[copy->block].size, limit);
  }
  const int before = itinerary->runs.count;
  itinerary->runs.count = 0;
  for (int run = 0; run < before; run++)
    if (!goes[run]) itinerary->runs.items[itinerary->runs.count++] = itinerary->runs.items[run];
  pool_rewind(cx, mark);
  return itinerary->runs.count < before;
}

void itinerary_prune(Context *cx, const RepeatProblem *problem, int64_t limit,
                     Itinerary *itinerary) {
  enum { MOST_SWEEPS = 4 };
  for (int i = 0; i < MOST_SWEEPS && prune_once(cx, problem, limit, itinerary); i++)
    itinerary_measure(cx, problem, itinerary);
}
