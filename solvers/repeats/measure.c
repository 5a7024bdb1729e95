// The one definition of how many bytes an itinerary holds, and the pruning that rests on it. Time
// is counted in stretches, of which a task that runs whole is one.
#include "solvers/repeats/itinerary.h"

#include <stdlib.h>

// What one run makes of one block.
typedef struct {
  int block, run;
  int first, last; // stretches
  int earlier;     // the copy that it replaces, or -1
} Copy;

typedef struct {
  int *stretch_of; // by run
  int stretch_count;
  VECTOR(Copy) copies; // in the order of their runs
  int64_t *live;       // by stretch
} Ledger;

static void remove_unread_runs(Context *cx, const RepeatProblem *problem, Itinerary *itinerary) {
  bool *is_read = NEW_ARRAY(cx, bool, problem->blocks.count);
  Run *runs = itinerary->runs.items;
  int first = itinerary->runs.count, kept = 0;
  for (int at = first - 1; at >= 0; at--) {
    const RepeatTask *task = &problem->tasks.items[runs[at].task];
    bool is_needed = !task->repeatable;
    for (int i = 0; i < task->makes.count; i++) {
      is_needed |= is_read[task->makes.items[i]];
      is_read[task->makes.items[i]] = false;
    }
    if (!is_needed) continue;
    for (int i = 0; i < task->reads.count; i++) is_read[task->reads.items[i]] = true;
    runs[--first] = runs[at];
  }
  while (first < itinerary->runs.count) runs[kept++] = runs[first++];
  itinerary->runs.count = kept;
}

static const RepeatTask *task_of_run(const RepeatProblem *problem, const Itinerary *itinerary,
                                     int run) {
  return &problem->tasks.items[itinerary->runs.items[run].task];
}

static void list_copies(Context *cx, const RepeatProblem *problem, const Itinerary *itinerary,
                        Ledger *ledger) {
  int *latest = NEW_ARRAY(cx, int, problem->blocks.count); // a copy, plus one
  bool is_open = false;
  for (int run = 0; run < itinerary->runs.count; run++) {
    const RepeatTask *task = task_of_run(problem, itinerary, run);
    if (!is_open || task->banding == RUNS_WHOLE) ledger->stretch_count++;
    is_open = task->banding == RUNS_IN_BANDS;
    const int now = ledger->stretch_of[run] = ledger->stretch_count - 1;
    for (int i = 0; i < task->reads.count; i++)
      ledger->copies.items[latest[task->reads.items[i]] - 1].last = now;
    for (int i = 0; i < task->makes.count; i++) {
      const int block = task->makes.items[i];
      PUSH(cx, &ledger->copies, (Copy){block, run, now, now, latest[block] - 1});
      latest[block] = ledger->copies.count;
    }
  }
}

static bool lists(const Indices *indices, int wanted) {
  for (int i = 0; i < indices->count; i++)
    if (indices->items[i] == wanted) return true;
  return false;
}

// In bands, the last result that outlives the stretch may replace any source of its size.
static Ledger ledger_new(Context *cx, const RepeatProblem *problem, const Itinerary *itinerary) {
  Ledger ledger = {NEW_ARRAY(cx, int, itinerary->runs.count)};
  list_copies(cx, problem, itinerary, &ledger);
  int64_t *live = ledger.live = NEW_ARRAY(cx, int64_t, ledger.stretch_count + 1);
  const Copy **heirs = NEW_ARRAY(cx, const Copy *, ledger.stretch_count);
  for (const Copy *copy = ledger.copies.items; copy < ledger.copies.items + ledger.copies.count;
       copy++) {
    const RepeatTask *maker = task_of_run(problem, itinerary, copy->run);
    if (maker->banding == RUNS_IN_BANDS && copy->first == copy->last) continue;
    live[copy->first] += problem->blocks.items[copy->block].size;
    live[copy->last + 1] -= problem->blocks.items[copy->block].size;
    if (maker->banding != ENDS_BANDS && copy->block == maker->makes.items[0])
      heirs[copy->first] = copy;
  }
  for (int at = 1; at < ledger.stretch_count; at++) live[at] += live[at - 1];
  for (int i = 0; i < ledger.copies.count; i++) {
    const Copy *copy = &ledger.copies.items[i], *heir = heirs[copy->last];
    const int64_t size = problem->blocks.items[copy->block].size;
    if (!heir || copy->first == copy->last || problem->blocks.items[heir->block].size != size)
      continue;
    const RepeatTask *maker = task_of_run(problem, itinerary, heir->run);
    if (maker->banding == RUNS_WHOLE && !lists(&maker->overwritable, copy->block)) continue;
    live[copy->last] -= size;
    heirs[copy->last] = NULL;
  }
  for (int run = 0; run < itinerary->runs.count; run++) {
    const RepeatTask *task = task_of_run(problem, itinerary, run);
    if (task->banding == RUNS_WHOLE) live[ledger.stretch_of[run]] += task->workspace;
  }
  return ledger;
}

static int64_t most_between(const Ledger *ledger, int first, int last) {
  int64_t most = 0;
  for (int at = first; at <= last; at++) most = max_i64(most, ledger->live[at]);
  return most;
}

void itinerary_measure(Context *cx, const RepeatProblem *problem, Itinerary *itinerary) {
  const PoolMark mark = pool_mark(cx);
  remove_unread_runs(cx, problem, itinerary);
  const Ledger ledger = ledger_new(cx, problem, itinerary);
  itinerary->peak = most_between(&ledger, 0, ledger.stretch_count - 1);
  itinerary->cost = 0;
  for (int run = 0; run < itinerary->runs.count; run++)
    itinerary->cost += task_of_run(problem, itinerary, run)->cost;
  pool_rewind(cx, mark);
}

// Pruning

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
  if (most_between(ledger, earlier->last, copy->first) + size > limit) return false;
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
