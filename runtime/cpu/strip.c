// Dividing a result among threads. Cutting it by lines makes each thread read all the weights, and
// cutting it by units makes each read all the input.
#include "runtime/cpu/strip.h"

#include "runtime/cpu/threads.h"

// What handing work to other threads and waiting for them costs, in multiply-adds.
static const double hand_over_cost = 2048.0 * AC_LANES;

typedef struct {
  AcGrid grid;
  int64_t line_parts, unit_parts;
  void (*work)(const void *job, AcShare share);
  const void *job;
} Division;

static double part_cost(AcGrid grid, int64_t line_parts, int64_t unit_parts) {
  double lines = (double)ac_ceil_div(grid.lines, line_parts);
  double units = (double)ac_ceil_div(grid.units, unit_parts);
  return lines * units * grid.cell_cost + lines * grid.line_cost + units * grid.unit_cost;
}

static void do_parts(const void *argument, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const Division *d = argument;
  for (int64_t part = begin; part < end; part++) {
    int64_t i = part / d->unit_parts, j = part % d->unit_parts;
    d->work(d->job,
            (AcShare){d->grid.lines * i / d->line_parts, d->grid.lines * (i + 1) / d->line_parts,
                      d->grid.units * j / d->unit_parts, d->grid.units * (j + 1) / d->unit_parts,
                      part});
  }
}

void ac_share_grid(AcRun *run, AcGrid grid, void (*work)(const void *job, AcShare share),
                   const void *job) {
  if (grid.lines <= 0 || grid.units <= 0) return;
  Division best = {grid, 1, 1, work, job};
  double least = part_cost(grid, 1, 1);
  int64_t threads = ac_thread_count(run);
  if (grid.most_shares) threads = ac_min(threads, grid.most_shares);
  for (int64_t unit_parts = 1; unit_parts <= ac_min(threads, grid.units); unit_parts++) {
    int64_t line_parts = ac_min(threads / unit_parts, grid.lines);
    double cost = part_cost(grid, line_parts, unit_parts) + hand_over_cost;
    if (cost < least) {
      least = cost;
      best.line_parts = line_parts;
      best.unit_parts = unit_parts;
    }
  }
  ac_parallel(run, do_parts, &best, best.line_parts * best.unit_parts);
}
