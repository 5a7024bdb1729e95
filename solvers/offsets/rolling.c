// Packs a long problem from its start to its end, a portion of its items at a time. The exact
// search places the portion's items around the earlier ones that are still alive. Portions overlap,
// so what stays was placed with its future in view. When one fails, it reaches further back and
// tries again.
#include "solvers/offsets/solvers.h"

enum { STRIDE = 64, FIRST_OVERLAP = 32, MOST_OVERLAP = 1024, WORK_PER_ITEM = 1 << 13 };

typedef struct {
  Job *job;
  const Model *model;
  int64_t bytes;
  int *outlived_by; // for each item, the latest earlier one that ends after it, or -1
  int *members;
  int64_t *offsets;
} Rolling;

static int *link_outliving(Job *job, const Model *model) {
  int *links = PACK_NEW(job, int, model->item_count);
  for (int i = 0; i < model->item_count; i++) {
    int earlier = i - 1;
    while (earlier >= 0 && model->items[earlier].end <= model->items[i].end)
      earlier = links[earlier];
    links[i] = earlier;
  }
  return links;
}

// Lists, in rising order: earlier items still alive, items [from, to), and later pins that they
// meet.
static int list_members(Rolling *rolling, int from, int to) {
  const Model *model = rolling->model;
  int *members = rolling->members, count = 0, end = 0, later = to;
  for (int i = from - 1; i >= 0;) {
    if (model->items[i].end > model->items[from].first)
      members[count++] = i--;
    else
      i = rolling->outlived_by[i];
  }
  for (int left = 0, right = count - 1; left < right; left++, right--) {
    int swapped = members[left];
    members[left] = members[right], members[right] = swapped;
  }
  for (int i = from; i < to; i++) {
    members[count++] = i;
    end = (int)greater(end, model->items[i].end);
  }
  for (; model->has_pins && later < model->item_count && model->items[later].first < end; later++)
    if (model->items[later].pin != NOT_PINNED) members[count++] = later;
  pack_spend(rolling->job, count + later - to);
  return count;
}

// Only a portion that owes nothing to earlier ones can prove anything.
static Outcome solve_portion(Rolling *rolling, int from, int to, int64_t budget) {
  Job *job = rolling->job;
  Mark mark = job->top;
  const int *members = rolling->members;
  int count = list_members(rolling, from, to);
  Model portion = pack_submodel(job, rolling->model, members, count);
  for (int i = 0; members[i] < from; i++) {
    portion.items[i].pin = rolling->offsets[members[i]];
    portion.has_pins = true;
  }
  int64_t *offsets = PACK_NEW(job, int64_t, count);
  Outcome outcome = pack_search(job, &portion, rolling->bytes, budget, offsets);
  for (int i = 0; i < count && outcome == SEARCH_FOUND; i++)
    rolling->offsets[members[i]] = offsets[i];
  pack_release(job, mark);
  return outcome == SEARCH_EXHAUSTED && members[0] < from ? SEARCH_GAVE_UP : outcome;
}

Outcome pack_search_rolling(Job *job, const Model *model, int64_t bytes, int64_t budget,
                            int64_t *offsets) {
  Mark mark = job->top;
  int count = model->item_count;
  Rolling rolling = {.job = job,
                     .model = model,
                     .bytes = bytes,
                     .outlived_by = link_outliving(job, model),
                     .members = PACK_NEW(job, int, count),
                     .offsets = PACK_NEW(job, int64_t, count)};
  Outcome outcome = SEARCH_FOUND;
  // Only failures count against the budget: a pass that keeps moving is worth finishing.
  for (int done = 0, overlap = FIRST_OVERLAP; done < count;) {
    int from = (int)greater(0, done - overlap), to = (int)lesser(count, done + STRIDE);
    int64_t start = job->progress.work;
    int64_t share = (to - from) * greater(WORK_PER_ITEM, budget / (8 * MOST_OVERLAP));
    outcome = solve_portion(&rolling, from, to, share);
    if (outcome == SEARCH_FOUND) {
      done = to, overlap = FIRST_OVERLAP;
      continue;
    }
    budget -= job->progress.work - start;
    overlap *= 2;
    if (outcome == SEARCH_EXHAUSTED || budget <= 0 || overlap > MOST_OVERLAP) break;
  }
  if (outcome == SEARCH_FOUND) pack_keep_lower(model, offsets, rolling.offsets);
  pack_release(job, mark);
  return outcome;
}
