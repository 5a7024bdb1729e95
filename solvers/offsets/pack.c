// The packer's strategy. Greedy passes give a first packing. Then searches aim at the lower bound,
// and at heights between it and the best so far, in rounds that each get twice the work of the
// last. A search that fails by exhaustion raises the bound; the answer is optimal when the two
// meet. If the job is stopped, a sweep through time, which always finishes, has the last word; or
// first fit, where the sweep is far off.
#include "solvers/offsets/solvers.h"

enum {
  DEFAULT_WORK = 400000000,
  DEFAULT_WORK_PER_BUFFER = 10000,
  FIRST_BUDGET_PER_ITEM = 6000,
  MOST_PAID_ITEMS = 8192, // so that no one method can use up a large problem's work
  GOAL_SHARE = 4,         // how much more work the goal gets than a height above it
  RESCUE_WORK_PER_PIECE = 20000,
  TINY_PART = 32,
  SMALL_PART = 640, // pieces; larger parts are first searched a portion at a time
};

typedef struct {
  Job *job;
  Model model;
  int64_t *offsets;       // the best packing so far
  PackProgress *progress; // its height, and the bound
} Solver;

// The height at which there is nothing more to do.
static int64_t goal(const Solver *solver) {
  return greater(solver->progress->lower_bound, solver->job->options.capacity);
}

static bool proved_impossible(const Solver *solver) {
  int64_t capacity = solver->job->options.capacity;
  return capacity && solver->progress->lower_bound > capacity;
}

static bool finished(const Solver *solver) {
  return solver->job->stopped || solver->progress->height <= goal(solver);
}

// Every height is some item's size above a whole number of units.
static void raise_bound(Solver *solver, int64_t bytes) {
  const Model *model = &solver->model;
  int64_t reachable = bytes <= model->least_bytes ? model->least_bytes : PACK_SKY;
  for (int i = 0; i < model->item_count && bytes > model->least_bytes; i++) {
    int64_t size = model->items[i].bytes;
    reachable = lesser(reachable, align_up(bytes - size, model->unit) + size);
  }
  solver->progress->lower_bound = reachable;
}

// A part is a run of items that shares no time with any other. This gives the one that starts at
// item `from`, as a view that is only good for heights.
static Model part_from(const Model *model, int from) {
  Model part = {.items = model->items + from, .unit = model->unit};
  for (int end = part.items->end;
       from + part.item_count < model->item_count && part.items[part.item_count].first < end;)
    end = (int)greater(end, part.items[part.item_count++].end);
  return part;
}

static void keep_lower_parts(Solver *solver, const int64_t *trial) {
  const Model *model = &solver->model;
  for (int from = 0; from < model->item_count;) {
    Model part = part_from(model, from);
    pack_keep_lower(&part, solver->offsets + from, trial + from);
    from += part.item_count;
  }
  solver->progress->height = pack_height(model, solver->offsets);
}

// First fit in the skyline's order steps around pins, and uses the room that gaps and padding
// leave.
static void try_skyline(Solver *solver, int size_share) {
  Job *job = solver->job;
  const Model *model = &solver->model;
  Mark mark = job->top;
  int64_t *trial = PACK_NEW(job, int64_t, model->item_count);
  int *order = pack_rank(job, model, size_share);
  bool packed = pack_skyline(job, model, order, trial);
  if (packed && (model->has_pins || model->has_gaps || model->has_alignment))
    packed = pack_first_fit(job, model, order, trial);
  if (packed) keep_lower_parts(solver, trial);
  pack_release(job, mark);
}

static Outcome search_part(Job *job, const Model *part, int64_t bytes, int64_t budget,
                           int64_t *offsets) {
  // The search is much quicker without gaps, and often there is room to do without them.
  if (part->has_gaps) {
    Model filled = pack_fill_gaps(job, part);
    if (search_part(job, &filled, bytes, budget, offsets) == SEARCH_FOUND) return SEARCH_FOUND;
  }
  Outcome outcome = SEARCH_GAVE_UP;
  if (part->piece_count > SMALL_PART) {
    outcome = pack_search_core(job, part, bytes, budget, offsets);
    if (outcome == SEARCH_GAVE_UP) outcome = pack_search_rolling(job, part, bytes, budget, offsets);
  }
  if (outcome == SEARCH_GAVE_UP) outcome = pack_search(job, part, bytes, budget, offsets);
  if (outcome == SEARCH_GAVE_UP &&
      part->piece_count <= (part->has_overhangs ? SMALL_PART : TINY_PART))
    outcome = pack_search_pairs(job, part, bytes, budget, offsets);
  return outcome;
}

// Lowers each part that is over `bytes`, with `effort` work for each of its items.
static Outcome aim_at(Solver *solver, int64_t bytes, int64_t effort) {
  Job *job = solver->job;
  const Model *model = &solver->model;
  Outcome outcome = SEARCH_FOUND;
  for (int from = 0, count; from < model->item_count && outcome == SEARCH_FOUND; from += count) {
    Model view = part_from(model, from);
    count = view.item_count;
    if (pack_height(&view, solver->offsets + from) <= bytes) continue;
    Mark mark = job->top;
    int *items = PACK_NEW(job, int, count);
    for (int i = 0; i < count; i++) items[i] = from + i;
    Model part = pack_submodel(job, model, items, count);
    part.failures = model->failures + model->items[from].first;
    outcome = search_part(job, &part, bytes, effort * lesser(count, MOST_PAID_ITEMS),
                          solver->offsets + from);
    pack_release(job, mark);
  }
  if (outcome == SEARCH_EXHAUSTED) raise_bound(solver, bytes + 1);
  solver->progress->height = pack_height(model, solver->offsets);
  pack_spend(job, 8 * (int64_t)model->item_count);
  return outcome;
}

// Steps down from the best height: boldly while that works, and by the least amount in the end.
static void descend(Solver *solver, int64_t effort) {
  for (int64_t share = 2; !finished(solver) && !proved_impossible(solver);) {
    int64_t step = share > 32 ? 1 : (solver->progress->height - goal(solver)) / share;
    if (step < 2 * solver->model.unit) step = 1;
    if (aim_at(solver, solver->progress->height - step, effort) != SEARCH_GAVE_UP) continue;
    if (step == 1) return;
    share *= 4;
  }
}

static void improve(Solver *solver) {
  static const int size_shares[] = {8, 2, 0};
  for (int i = 0; i < 3 && !finished(solver); i++) try_skyline(solver, size_shares[i]);
  for (int64_t effort = FIRST_BUDGET_PER_ITEM; !finished(solver) && !proved_impossible(solver);
       effort = lesser(2 * effort, INT32_MAX)) {
    aim_at(solver, goal(solver), GOAL_SHARE * effort);
    // A tight height prunes harder, so it is sometimes easier to reach than the one asked for.
    if (!finished(solver) && solver->progress->lower_bound < goal(solver))
      aim_at(solver, solver->progress->lower_bound, effort);
    descend(solver, effort);
  }
}

// A job may stop before any other method has finished, or after only one that suits it badly.
static void try_sweep(Solver *solver, bool has_packing) {
  const Model *model = &solver->model;
  int64_t *trial = PACK_NEW(solver->job, int64_t, model->item_count);
  pack_sweep(solver->job, model, trial);
  if (has_packing)
    pack_keep_lower(model, solver->offsets, trial);
  else
    solver->offsets = trial;
  solver->progress->height = pack_height(model, solver->offsets);
}

// The sweep sees no room in gaps or under pins. First fit does, so it runs although the job is
// stopped, on an allowance of its own.
static void rescue(Solver *solver, const int *order) {
  Job *job = solver->job;
  const Model *model = &solver->model;
  const PackOptions given = job->options;
  job->options.poll = NULL;
  job->options.work_limit =
      job->progress.work + RESCUE_WORK_PER_PIECE * (int64_t)model->piece_count;
  job->stopped = false;
  int64_t *trial = PACK_NEW(job, int64_t, model->item_count);
  if (pack_first_fit(job, model, order, trial)) keep_lower_parts(solver, trial);
  job->options = given;
  job->stopped = true;
}

static PackResult conclude(const Solver *solver, PackBuffer *buffers, int count) {
  const Model *model = &solver->model;
  const PackProgress *progress = solver->progress;
  for (int i = 0; i < count; i++)
    if (!buffers[i].pinned) buffers[i].offset = 0;
  for (int i = 0; i < model->item_count; i++)
    buffers[model->items[i].buffer].offset = solver->offsets[i] * model->unit;
  int64_t capacity = solver->job->options.capacity;
  PackStatus missed = proved_impossible(solver) ? PACK_IMPOSSIBLE : PACK_NOT_FOUND;
  return (PackResult){.status = capacity && progress->height > capacity ? missed : PACK_FITS,
                      .height = progress->height,
                      .live_peak = model->live_peak,
                      .optimal = progress->height == progress->lower_bound,
                      .lower_bound = progress->lower_bound,
                      .work = progress->work};
}

static PackResult solve(Job *job, PackBuffer *buffers, int count) {
  Solver solver = {.job = job,
                   .model = pack_model(job, buffers, count),
                   .offsets = PACK_NEW(job, int64_t, count),
                   .progress = &job->progress};
  const Model *model = &solver.model;
  raise_bound(&solver, greater(model->live_peak, model->peak_load * model->unit - model->padding));
  int collision = model->has_pins ? pack_colliding_pin(job, model) : -1;
  if (collision >= 0)
    return (PackResult){.status = PACK_INVALID,
                        .fault = "its offset makes it overlap another pinned buffer",
                        .culprit = model->items[collision].buffer};
  int *by_size = pack_rank(job, model, 16);
  bool packed = model->has_pins ? pack_first_fit(job, model, by_size, solver.offsets)
                                : pack_skyline(job, model, by_size, solver.offsets);
  if (packed) {
    job->progress.height = pack_height(model, solver.offsets);
    improve(&solver);
  }
  if (!packed || (job->stopped && job->progress.height > goal(&solver))) try_sweep(&solver, packed);
  if (job->stopped && job->progress.height / 2 > goal(&solver)) rescue(&solver, by_size);
  return conclude(&solver, buffers, count);
}

static PackResult solve_guarded(Job *job, PackBuffer *buffers, int count) {
  if (setjmp(*job->out_of_memory)) return (PackResult){.status = PACK_OUT_OF_MEMORY};
  return solve(job, buffers, count);
}

PackResult pack_solve(PackBuffer *buffers, int count, const PackOptions *options) {
  PackResult result = {.status = PACK_INVALID};
  result.fault = pack_validate(buffers, count, &result.culprit);
  if (result.fault) return result;
  jmp_buf out_of_memory;
  Job job = {.out_of_memory = &out_of_memory};
  if (options) job.options = *options;
  if (!job.options.work_limit)
    job.options.work_limit = DEFAULT_WORK + DEFAULT_WORK_PER_BUFFER * (int64_t)count;
  result = solve_guarded(&job, buffers, count);
  pack_release_all(&job);
  return result;
}
