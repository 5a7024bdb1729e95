// The one definition of how many bytes an itinerary holds.
#include "solvers/repeats/itinerary.h"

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
Ledger ledger_new(Context *cx, const RepeatProblem *problem, const Itinerary *itinerary) {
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

int64_t ledger_peak(const Ledger *ledger, int first, int last) {
  int64_t most = 0;
  for (int at = first; at <= last; at++) most = max_i64(most, ledger->live[at]);
  return most;
}

void itinerary_measure(Context *cx, const RepeatProblem *problem, Itinerary *itinerary) {
  const PoolMark mark = pool_mark(cx);
  remove_unread_runs(cx, problem, itinerary);
  const Ledger ledger = ledger_new(cx, problem, itinerary);
  itinerary->peak = ledger_peak(&ledger, 0, ledger.stretch_count - 1);
  itinerary->cost = 0;
  for (int run = 0; run < itinerary->runs.count; run++)
    itinerary->cost += task_of_run(problem, itinerary, run)->cost;
  pool_rewind(cx, mark);
}
