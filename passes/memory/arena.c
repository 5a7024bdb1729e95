// Lays out the arena with every kernel at its least workspace, and then lends each kernel that
// wants more the largest stretch that is free at its step.
#include "passes/memory/memory.h"

#include "solvers/offsets/pack.h"

#include <stdlib.h>

static Buffer *add_scratch(Plan *plan, Table *names, const Step *step, BufferKind kind,
                           int64_t size) {
  const char *name =
      pool_format(plan->graph->cx, "%s:%s", node_name(step->node), buffer_kind_name(kind));
  return plan_add_buffer(plan, names,
                         (Buffer){.name = name,
                                  .kind = kind,
                                  .space = SPACE_ARENA,
                                  .size = size,
                                  .first = step->index,
                                  .last = step->index,
                                  .module = step_module(step)});
}

static Buffers arena_buffers(const Plan *plan) {
  Buffers buffers = {0};
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i]->space == SPACE_ARENA)
      PUSH(plan->graph->cx, &buffers, plan->buffers.items[i]);
  return buffers;
}

static void find_live_peak(Plan *plan) {
  const int64_t *live = plan_live_bytes(plan);
  for (int step = 0; step < plan->steps.count; step++)
    if (live[step] > plan->live_peak_bytes)
      plan->live_peak_bytes = live[step], plan->peak_step = step;
}

static void place_side_by_side(Plan *plan, Buffers buffers) {
  for (int i = 0; i < buffers.count; i++) {
    buffers.items[i]->offset = plan->arena_bytes;
    plan->arena_bytes = checked_add(plan->graph->cx, plan->arena_bytes, buffers.items[i]->size);
  }
}

// Every size is a multiple of the alignment, so the solver can count in those units.
static void place_by_solver(Plan *plan, Buffers buffers) {
  Context *cx = plan->graph->cx;
  const int64_t unit = plan->target->alignment;
  PackBuffer *problem = NEW_ARRAY(cx, PackBuffer, buffers.count);
  for (int i = 0; i < buffers.count; i++)
    problem[i] = (PackBuffer){buffers.items[i]->first, buffers.items[i]->last + 1,
                              buffers.items[i]->size / unit};
  const PackResult result = pack_solve(problem, buffers.count, NULL);
  if (result.status != PACK_FITS)
    fail(cx, "the arena cannot be packed: %s", result.fault ? result.fault : "out of memory");
  for (int i = 0; i < buffers.count; i++) buffers.items[i]->offset = problem[i].offset * unit;
  plan->arena_bytes = checked_mul(cx, result.height, unit);
  plan->optimal = result.optimal;
}

static int compare_offsets(const void *left, const void *right) {
  const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
  return (a->offset > b->offset) - (a->offset < b->offset);
}

static int compare_births(const void *left, const void *right) {
  const Buffer *a = *(Buffer *const *)left, *b = *(Buffer *const *)right;
  return a->first != b->first ? a->first - b->first : a->id - b->id;
}

typedef struct {
  int64_t offset, size;
} Gap;

// The lowest gap under the ceiling that holds all that is wanted, or else the largest. `live` is in
// the order of its offsets, and the step's own workspace may move.
static Gap find_gap(const Plan *plan, const Step *step, Buffers live, int64_t wanted,
                    int64_t ceiling) {
  Gap best = {0};
  int64_t floor = 0;
  for (int i = 0; i <= live.count; i++) {
    if (i < live.count && live.items[i] == step->workspace) continue;
    const int64_t end = i < live.count ? live.items[i]->offset : ceiling;
    const int64_t size = min_i64(round_up(wanted, plan->target->alignment), end - floor);
    if (size > best.size) best = (Gap){floor, size};
    if (i < live.count) floor = live.items[i]->offset + live.items[i]->size;
  }
  return best;
}

// The arena grows up to the ceiling for what a kernel prefers, and not for what it can merely use.
static void lend_room(Plan *plan, Table *names, Step *step, Buffers live, int64_t ceiling) {
  if (live.count) qsort(live.items, (size_t)live.count, sizeof(Buffer *), compare_offsets);
  const Gap preferred = find_gap(plan, step, live, step->needs.preferred_workspace, ceiling);
  const Gap useful = find_gap(plan, step, live, step->needs.useful_workspace, plan->arena_bytes);
  const Gap gap = useful.size > preferred.size ? useful : preferred;
  const int64_t held = step_scratch_bytes(step);
  if (gap.size <= held) return;
  if (step->workspace) step->workspace->offset = gap.offset;
  step->spare = add_scratch(plan, names, step, BUFFER_SPARE, gap.size - held);
  step->spare->offset = gap.offset + held;
}

static void lend_spare_room(Plan *plan, Table *names, Buffers buffers, int64_t ceiling) {
  if (buffers.count) qsort(buffers.items, (size_t)buffers.count, sizeof(Buffer *), compare_births);
  Buffers live = {0};
  for (int index = 0, born = 0; index < plan->steps.count; index++) {
    Step *step = plan->steps.items[index];
    const int64_t most = max_i64(step->needs.preferred_workspace, step->needs.useful_workspace);
    if (most <= step_scratch_bytes(step)) continue;
    for (; born < buffers.count && buffers.items[born]->first <= index; born++)
      PUSH(plan->graph->cx, &live, buffers.items[born]);
    int kept = 0;
    for (int i = 0; i < live.count; i++)
      if (live.items[i]->last >= index) live.items[kept++] = live.items[i];
    live.count = kept;
    lend_room(plan, names, step, live, ceiling);
  }
}

static int64_t height_of(Buffers buffers) {
  int64_t height = 0;
  for (int i = 0; i < buffers.count; i++)
    height = max_i64(height, buffers.items[i]->offset + buffers.items[i]->size);
  return height;
}

static void lay_out_arena(Plan *plan, int64_t extra_workspace, bool reuses_bytes) {
  Context *cx = plan->graph->cx;
  const bool unlimited = extra_workspace == INT64_MAX;
  Table names = plan_names(plan);
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = plan->steps.items[i];
    const int64_t size = unlimited ? step->needs.preferred_workspace : step->needs.least_workspace;
    if (size == 0) continue;
    step->workspace = add_scratch(plan, &names, step, BUFFER_WORKSPACE, size);
    plan->total_tensor_bytes = checked_add(cx, plan->total_tensor_bytes, step->workspace->size);
  }

  const Buffers buffers = arena_buffers(plan);
  find_live_peak(plan);
  if (reuses_bytes)
    place_by_solver(plan, buffers);
  else
    place_side_by_side(plan, buffers);

  const int64_t packed = plan->arena_bytes, unit = plan->target->alignment;
  const int64_t growth = unlimited ? 0 : min_i64(extra_workspace, INT64_MAX - packed) / unit * unit;
  lend_spare_room(plan, &names, buffers, packed + growth);
  plan->arena_bytes = height_of(arena_buffers(plan));
  plan->optimal =
      plan->arena_bytes == plan->live_peak_bytes || (plan->optimal && plan->arena_bytes == packed);
}

// With no limit the buffers are laid out around what each kernel prefers, which may close a gap
// that a kernel would have had for nothing. So each is made to prefer that much, at the least.
static void prefer_what_is_free(Plan *plan, bool reuses_bytes) {
  bool uses_more = false;
  for (int i = 0; i < plan->steps.count; i++) {
    const KernelNeeds *needs = &plan->steps.items[i]->needs;
    uses_more |= needs->useful_workspace > needs->preferred_workspace;
  }
  if (!uses_more) return;
  Plan least = *plan; // shares the steps, and the buffers that there are so far
  lay_out_arena(&least, 0, reuses_bytes);
  plan->buffers.items = least.buffers.items;
  plan->buffers.capacity = least.buffers.capacity;
  for (int i = 0; i < plan->steps.count; i++) {
    Step *step = plan->steps.items[i];
    step->needs.preferred_workspace =
        max_i64(step->needs.preferred_workspace, step_scratch_bytes(step));
    step->workspace = step->spare = NULL;
  }
}

void assign_offsets(Plan *plan, int64_t extra_workspace, bool reuses_bytes) {
  if (extra_workspace == INT64_MAX) prefer_what_is_free(plan, reuses_bytes);
  lay_out_arena(plan, extra_workspace, reuses_bytes);
}

int64_t *least_live_bytes(const Plan *plan) {
  int64_t *live = plan_live_bytes(plan);
  for (int i = 0; i < plan->steps.count; i++)
    live[i] += round_up(plan->steps.items[i]->needs.least_workspace, plan->target->alignment);
  return live;
}

int64_t least_arena_bytes(const Plan *plan) {
  const int64_t *live = least_live_bytes(plan);
  int64_t peak = 0;
  for (int i = 0; i < plan->steps.count; i++) peak = max_i64(peak, live[i]);
  return peak;
}
