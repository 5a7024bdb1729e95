// Dividing a result among threads. Cutting it by lines makes each thread read all the weights, and
// cutting it by units makes each read all the input. Each thread has its own part, the same from
// layer to layer, so that its data stays in its cache. One that finishes early, as threads on a
// busy machine do, takes pieces from the others.
#include "runtime/cpu/strip.h"

#include "runtime/cpu/threads.h"
#include "runtime/cpu/tuning.h"

#include <math.h>
#include <stdatomic.h>

static const double hand_over_cost = (double)AC_HAND_OVER_COST * AC_LANES;

// A part is cut into so many pieces at most.
enum { MOST_PIECES = 16, MOST_PARTS_IN_PIECES = 32 };

typedef struct {
  _Alignas(64) atomic_int next;
} Queue;

typedef struct {
  AcGrid grid;
  int64_t line_parts, unit_parts;   // one part for each thread
  int64_t line_pieces, unit_pieces; // of each part
  Queue *queues;                    // of each part's pieces; NULL when it is one piece
  void (*work)(const void *job, AcShare share);
  const void *job;
} Division;

static double part_cost(AcGrid grid, int64_t line_parts, int64_t unit_parts) {
  double lines = (double)ac_ceil_div(grid.lines, line_parts);
  double units = (double)ac_ceil_div(grid.units, unit_parts);
  return lines * units * grid.cell_cost + lines * grid.line_cost + units * grid.unit_cost;
}

static void do_piece(const Division *d, int64_t part, int64_t piece, int thread) {
  int64_t i = part / d->unit_parts * d->line_pieces + piece / d->unit_pieces;
  int64_t j = part % d->unit_parts * d->unit_pieces + piece % d->unit_pieces;
  int64_t rows = d->line_parts * d->line_pieces, columns = d->unit_parts * d->unit_pieces;
  d->work(d->job,
          (AcShare){d->grid.lines * i / rows, d->grid.lines * (i + 1) / rows,
                    d->grid.units * j / columns, d->grid.units * (j + 1) / columns, thread});
}

static void do_part(const void *argument, int64_t part, int64_t end, int thread) {
  (void)end; // there are no more parts than threads
  const Division *d = argument;
  int64_t parts = d->line_parts * d->unit_parts;
  do_piece(d, part, 0, thread);
  for (int64_t i = 0; d->queues && i < parts; i++) {
    atomic_int *next = &d->queues[(part + i) % parts].next;
    int piece;
    while ((piece = atomic_fetch_add_explicit(next, 1, memory_order_relaxed)) <
           d->line_pieces * d->unit_pieces)
      do_piece(d, (part + i) % parts, piece, thread);
  }
}

// Returns the cost of a part.
static double choose_parts(Division *d, int64_t threads) {
  double least = part_cost(d->grid, 1, 1);
  for (int64_t unit_parts = 1; unit_parts <= ac_min(threads, d->grid.units); unit_parts++) {
    int64_t line_parts = ac_min(threads / unit_parts, d->grid.lines);
    double cost = part_cost(d->grid, line_parts, unit_parts) + hand_over_cost;
    if (cost < least) {
      least = cost;
      d->line_parts = line_parts;
      d->unit_parts = unit_parts;
    }
  }
  return least;
}

static int64_t pieces_of(int64_t extent, int64_t least, int64_t most) {
  return least ? ac_max(1, ac_min(extent / least, most)) : 1;
}

void ac_share_grid(AcRun *run, AcGrid grid, void (*work)(const void *job, AcShare share),
                   const void *job) {
  if (grid.lines <= 0 || grid.units <= 0) return;
  Division d = {grid, 1, 1, 1, 1, NULL, work, job};
  int64_t threads = ac_thread_count(run);
  double cost = choose_parts(&d, grid.most_threads ? ac_min(threads, grid.most_threads) : threads);
  int64_t parts = d.line_parts * d.unit_parts;
  Queue queues[MOST_PARTS_IN_PIECES];
  if (parts > 1 && parts <= MOST_PARTS_IN_PIECES) {
    int64_t most = (int64_t)fmin(MOST_PIECES, cost / (AC_PIECE_HAND_OVERS * hand_over_cost));
    d.line_pieces = pieces_of(grid.lines / d.line_parts, grid.least_lines, most);
    d.unit_pieces = pieces_of(grid.units / d.unit_parts, grid.least_units, most / d.line_pieces);
    for (int64_t part = 0; part < parts; part++) atomic_init(&queues[part].next, 1);
    if (d.line_pieces * d.unit_pieces > 1) d.queues = queues;
  }
  ac_parallel(run, do_part, &d, parts);
}
