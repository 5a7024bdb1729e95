// Dividing a result among threads. Cutting it by lines makes each thread read all the weights, and
// cutting it by units makes each read all the input. Each thread has its own part, the same from
// layer to layer, so that its data stays in its cache. On a busy machine one that has lately
// been slower gets a smaller part, and one that finishes early takes pieces from the others.
#include "runtime/cpu/strip.h"

#include "runtime/cpu/threads.h"
#include "runtime/cpu/tuning.h"

#include <math.h>
#include <stdatomic.h>

static const double hand_over_cost = (double)AC_HAND_OVER_COST * AC_LANES;
static const double least_gain = 1.03;
enum { PACED_HAND_OVERS = 16 }; // a shorter step is not worth timing

// A part is cut into so many pieces at most.
enum { MOST_PIECES = 16, MOST_PARTS_IN_PIECES = 32 };

typedef struct {
  _Alignas(64) atomic_int next;
} Queue;

typedef int64_t Bounds[MOST_PARTS_IN_PIECES + 1];

// An axis of the grid in parts, and each of those in pieces.
typedef struct {
  int64_t extent, parts, pieces;
  const int64_t *bounds; // of the parts; NULL if they are even
} Cut;

typedef struct {
  AcGrid grid;
  Cut lines, units; // together they have one part for each thread
  Queue *queues;    // of each part's pieces; NULL when it is one piece
  void (*work)(const void *job, AcShare share);
  const void *job;
} Division;

static double cost_of(const AcGrid *grid, int64_t lines, int64_t units) {
  return (double)lines * ((double)units * grid->cell_cost + grid->line_cost) +
         (double)units * grid->unit_cost;
}

static int64_t start_of(const Cut *cut, int64_t part, int64_t piece) {
  if (!cut->bounds) return cut->extent * (part * cut->pieces + piece) / (cut->parts * cut->pieces);
  return cut->bounds[part] + (cut->bounds[part + 1] - cut->bounds[part]) * piece / cut->pieces;
}

// Returns its cost.
static double do_piece(const Division *d, int64_t part, int64_t piece, int thread) {
  const int64_t line_part = part / d->units.parts, i = piece / d->units.pieces;
  const int64_t unit_part = part % d->units.parts, j = piece % d->units.pieces;
  const AcShare share = {start_of(&d->lines, line_part, i), start_of(&d->lines, line_part, i + 1),
                         start_of(&d->units, unit_part, j), start_of(&d->units, unit_part, j + 1),
                         thread};
  const int64_t lines = share.end_line - share.first_line,
                units = share.end_unit - share.first_unit;
  if (lines == 0 || units == 0) return 0;
  d->work(d->job, share);
  return cost_of(&d->grid, lines, units);
}

// There are no more parts than threads.
static double do_part(const void *argument, int thread) {
  const Division *d = argument;
  const int64_t parts = d->lines.parts * d->units.parts;
  double cost = do_piece(d, thread, 0, thread);
  for (int64_t i = 0; d->queues && i < parts; i++) {
    atomic_int *next = &d->queues[(thread + i) % parts].next;
    int piece;
    while ((piece = atomic_fetch_add_explicit(next, 1, memory_order_relaxed)) <
           d->lines.pieces * d->units.pieces)
      cost += do_piece(d, (thread + i) % parts, piece, thread);
  }
  return cost;
}

static void do_even_part(const void *division, int64_t begin, int64_t end, int thread) {
  (void)begin, (void)end;
  do_part(division, thread);
}

// Returns the cost of a part.
static double choose_parts(Division *d, int64_t threads) {
  const AcGrid *grid = &d->grid;
  double least = cost_of(grid, grid->lines, grid->units);
  for (int64_t unit_parts = 1; unit_parts <= ac_min(threads, grid->units); unit_parts++) {
    const int64_t line_parts = ac_min(threads / unit_parts, grid->lines);
    const double cost = hand_over_cost + cost_of(grid, ac_ceil_div(grid->lines, line_parts),
                                                 ac_ceil_div(grid->units, unit_parts));
    if (cost < least) {
      least = cost;
      d->lines.parts = line_parts;
      d->units.parts = unit_parts;
    }
  }
  return least;
}

// Cuts one axis as the threads' paces suggest. Returns the slowest part's cost at its own pace.
static double cut_by_pace(const AcRun *run, const AcGrid *grid, bool by_lines, Bounds out_bounds) {
  const int threads = ac_thread_count(run);
  const double extent = (double)(by_lines ? grid->lines : grid->units);
  double slowest = 0, before = 0;
  out_bounds[0] = 0;
  for (int i = 1; i <= threads; i++) {
    const double share = ac_share_before(run, i);
    out_bounds[i] = (int64_t)(extent * share + 0.5);
    const int64_t size = out_bounds[i] - out_bounds[i - 1];
    if (size == 0) return INFINITY;
    const double cost = cost_of(grid, by_lines ? size : grid->lines, by_lines ? grid->units : size);
    slowest = fmax(slowest, cost / ((share - before) * threads));
    before = share;
  }
  return slowest;
}

// Uneven parts move data between the threads' caches, so they have to gain enough.
static void follow_paces(const AcRun *run, Division *d, double even_cost, Bounds bounds[2]) {
  const int threads = ac_thread_count(run);
  double slowest_pace = 1;
  for (int i = 0; i < threads; i++)
    slowest_pace =
        fmin(slowest_pace, threads * (ac_share_before(run, i + 1) - ac_share_before(run, i)));
  if (slowest_pace * least_gain >= 1) return;
  const double by_lines = cut_by_pace(run, &d->grid, true, bounds[0]);
  const double by_units = cut_by_pace(run, &d->grid, false, bounds[1]);
  if (fmin(by_lines, by_units) * least_gain >= even_cost / slowest_pace) return;
  d->lines.parts = d->units.parts = 1;
  Cut *cut = by_lines <= by_units ? &d->lines : &d->units;
  cut->parts = threads;
  cut->bounds = bounds[by_lines > by_units];
}

static int64_t pieces_of(int64_t extent, int64_t least, int64_t most) {
  return least ? ac_max(1, ac_min(extent / least, most)) : 1;
}

void ac_share_grid(AcRun *run, AcGrid grid, void (*work)(const void *job, AcShare share),
                   const void *job) {
  if (grid.lines <= 0 || grid.units <= 0) return;
  Division d = {grid, {grid.lines, 1, 1}, {grid.units, 1, 1}, NULL, work, job};
  int64_t threads = ac_thread_count(run);
  double cost = choose_parts(&d, grid.most_threads ? ac_min(threads, grid.most_threads) : threads);
  int64_t parts = d.lines.parts * d.units.parts;
  const bool is_paced = parts > 1 && parts == threads && parts <= MOST_PARTS_IN_PIECES &&
                        cost > PACED_HAND_OVERS * hand_over_cost;
  Bounds bounds[2];
  if (is_paced) follow_paces(run, &d, cost - hand_over_cost, bounds);
  Queue queues[MOST_PARTS_IN_PIECES];
  if (parts > 1 && parts <= MOST_PARTS_IN_PIECES) {
    int64_t most = (int64_t)fmin(MOST_PIECES, cost / (AC_PIECE_HAND_OVERS * hand_over_cost));
    d.lines.pieces = pieces_of(grid.lines / d.lines.parts, grid.least_lines, most);
    d.units.pieces = pieces_of(grid.units / d.units.parts, grid.least_units, most / d.lines.pieces);
    for (int64_t part = 0; part < parts; part++) atomic_init(&queues[part].next, 1);
    if (d.lines.pieces * d.units.pieces > 1) d.queues = queues;
  }
  if (is_paced)
    ac_parallel_paced(run, do_part, &d);
  else
    ac_parallel(run, do_even_part, &d, parts);
}
