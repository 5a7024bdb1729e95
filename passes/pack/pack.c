// The packer's strategy: greedy passes first, then exact search.
#include "passes/pack/solvers.h"

#include <string.h>

enum { DEFAULT_WORK = 400000000, DEFAULT_WORK_PER_BUFFER = 10000, FIRST_BUDGET = 1 << 18 };

typedef struct {
  Job *job;
  const Model *model;
  int64_t *best, *trial;
  int64_t height, bound, goal; // in bytes
} Solver;

static bool finished(const Solver *solver) {
  return solver->job->stopped || solver->height <= greater(solver->bound, solver->goal);
}

static void offer_trial(Solver *solver) {
  int64_t height = pack_height(solver->model, solver->trial);
  if (height >= solver->height) return;
  solver->job->progress.height = solver->height = height;
  memcpy(solver->best, solver->trial, (size_t)solver->model->item_count * sizeof(int64_t));
}

static int *ranked(Job *job, const Model *model, bool size_first) {
  int count = model->item_count, *order = pack_identity(job, count);
  int64_t *keys = PACK_NEW(job, int64_t, count);
  for (int pass = 0; pass < 2; pass++) {
    for (int i = 0; i < count; i++)
      keys[i] = -(pass == size_first ? model->items[i].size : model->items[i].duration);
    pack_sort(job, order, count, keys);
  }
  return order;
}

static PackResult solve(Job *job, PackBuffer *buffers, int count) {
  Model model = pack_model(job, buffers, count);
  Solver solver = {job, &model, PACK_NEW(job, int64_t, count), PACK_NEW(job, int64_t, count),
                   INT64_MAX};
  solver.goal = job->options.capacity;
  solver.bound = greater(greater(model.live_peak, model.least_bytes),
                         model.peak_load * model.unit - model.padding);
  int collision = pack_first_fit(job, &model, ranked(job, &model, true), solver.trial);
  if (collision >= 0)
    return (PackResult){.status = PACK_INVALID,
                        .fault = "its offset makes it overlap another pinned buffer",
                        .culprit = model.items[collision].buffer};
  offer_trial(&solver);
  for (int size_first = 0; size_first < 2 && !finished(&solver) && !model.has_pins; size_first++)
    if (pack_skyline(job, &model, ranked(job, &model, size_first), solver.trial))
      offer_trial(&solver);
  while (!finished(&solver) && model.piece_count < 300 &&
         (!solver.goal || solver.bound <= solver.goal)) {
    int64_t target = solver.goal ? solver.goal : solver.height - 1;
    Outcome outcome = pack_search_pairs(job, &model, target, 20000000, solver.trial);
    if (outcome == SEARCH_GAVE_UP) break;
    if (outcome == SEARCH_FOUND)
      offer_trial(&solver);
    else
      solver.bound = target + 1;
  }
  for (int i = 0; i < count; i++)
    if (!buffers[i].pinned) buffers[i].offset = 0;
  for (int i = 0; i < model.item_count; i++)
    buffers[model.items[i].buffer].offset = solver.best[i] * model.unit;
  PackStatus missed = solver.bound > solver.goal ? PACK_IMPOSSIBLE : PACK_NOT_FOUND;
  return (PackResult){.status = solver.goal && solver.height > solver.goal ? missed : PACK_FITS,
                      .height = solver.height,
                      .live_peak = model.live_peak,
                      .optimal = solver.height == solver.bound,
                      .lower_bound = solver.bound,
                      .work = job->progress.work};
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
