// The loops around the tile kernel, from the outside in:
//
//   a slab of B        some panels by some depth, packed into the second-level cache
//   a band of rows     copied if A is transposed, since its rows would then evict each other
//   a tile of rows
//   a panel of the slab
//
// A slab meets every row before the next is packed, so B is copied just once. What is to be copied
// next is asked for a few cache lines at a time, between the tiles.
#include "runtime/cpu/unpacked.h"

#include "runtime/cpu/strip.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

enum { C, A, B, RESIDUAL };
enum {
  SLAB_FLOATS = (AC_LANES == 16 ? 96 : 48) * 1024,
  BAND_DEPTH = 256,    // a wider slab pays better for the copy of a band
  CRAMPED_DEPTH = 128, // in less than twice the least room
  LEAD_ROWS = 192,     // before the end of a slab; what is fetched sooner would be evicted again
};

typedef struct {
  const AcMatmul *matmul;
  float *c;
  const float *a, *b, *bias, *residual;
  float *workspace;
  int64_t room;
  bool copies_a;
  int64_t slab_depth, slab_panels; // at most
} Job;

// Walks over the cache lines of a matrix, whose runs of adjacent elements lie `stride` apart.
typedef struct {
  const float *run;
  int64_t stride, length, runs_left, position;
  int64_t lines_a_turn;
} Fetcher;

static Fetcher fetcher_of(const float *corner, AcStrides strides, int64_t rows, int64_t columns,
                          int64_t turns) {
  Fetcher f = {0};
  if (strides.column == 1)
    f = (Fetcher){corner, strides.row, columns, rows};
  else if (strides.row == 1)
    f = (Fetcher){corner, strides.column, rows, columns};
  if (f.length <= 0) return (Fetcher){0};
  if (f.stride % AC_LINE_FLOATS || (uintptr_t)corner % AC_CACHE_LINE)
    f.length += AC_LINE_FLOATS - 1;
  f.lines_a_turn = ac_ceil_div(f.runs_left * ac_ceil_div(f.length, AC_LINE_FLOATS), turns);
  return f;
}

INLINE void fetch_a_turn(Fetcher *fetcher) {
  Fetcher f = *fetcher;
  for (int64_t i = 0; i < f.lines_a_turn && f.runs_left > 0; i++) {
    __builtin_prefetch((const void *)((uintptr_t)f.run + (uintptr_t)f.position * sizeof(float)), 0,
                       2);
    f.position += AC_LINE_FLOATS;
    if (f.position < f.length) continue;
    f.position = 0;
    if (--f.runs_left) f.run += f.stride;
  }
  *fetcher = f;
}

// Part of B: `depth` rows from `first_row`, and `columns` from `first_column`.
typedef struct {
  int64_t first_row, depth, first_column, columns;
} Slab;

// One thread's way through the lines that share a B.
typedef struct {
  const Job *job;
  const float *b;
  int64_t first_line, end_line, end_column;
  int64_t slab_columns;
  float *panels, *band;
  Fetcher next_slab, next_band;
} Walk;

static Slab slab_at(const Walk *w, int64_t row, int64_t column) {
  const int64_t depth = w->job->matmul->depth;
  if (row >= depth) row = 0, column += w->slab_columns;
  return (Slab){row, ac_min(w->job->slab_depth, depth - row), column,
                ac_min(w->slab_columns, w->end_column - column)};
}

static const float *slab_source(const Walk *w, Slab slab) {
  const AcStrides strides = w->job->matmul->b;
  return w->b + slab.first_row * strides.row + slab.first_column * strides.column;
}

static void pack_slab(const Walk *w, Slab slab) {
  const AcStrides strides = w->job->matmul->b;
  for (int64_t column = 0; column < slab.columns; column += AC_PANEL)
    ac_pack_panel(w->panels + column * slab.depth, slab_source(w, slab) + column * strides.column,
                  strides, slab.depth, (int)ac_min(AC_PANEL, slab.columns - column));
}

// Rows of one matrix of the batch, and where they start in each operand.
typedef struct {
  int64_t rows;
  AcOffsets at;
} Band;

static Band band_at(const Walk *w, int64_t line) {
  const AcMatmul *m = w->job->matmul;
  const int64_t row = line % m->rows, left = ac_min(m->rows - row, w->end_line - line);
  Band band = {ac_tile_block(left, AC_UNPACKED_BAND), ac_batch_locate(&m->batch, line / m->rows)};
  if (left >= 2 * AC_UNPACKED_BAND) band.rows = AC_UNPACKED_BAND;
  band.at.of[C] += row * m->c.row;
  band.at.of[A] += row * m->a.row;
  band.at.of[RESIDUAL] += row * m->residual.row;
  return band;
}

static const float *band_source(const Job *job, const Band *band, Slab slab) {
  return job->a + band->at.of[A] + slab.first_row * job->matmul->a.column;
}

// Between slabs the sums rest in C.
static void multiply_band(Walk *w, const Band *band, Slab slab) {
  const Job *job = w->job;
  const AcMatmul *m = job->matmul;
  const bool starts = slab.first_row == 0, ends = slab.first_row + slab.depth == m->depth;
  const float *a = band_source(job, band, slab);
  float *c = job->c + band->at.of[C] + slab.first_column;
  const float *bias = starts ? ac_optional(job->bias, slab.first_column) : NULL;
  const float *addend =
      starts ? ac_optional(job->residual, band->at.of[RESIDUAL] + slab.first_column) : c;
  AcTile tile = {.segments = &(AcSegment){.depth = slab.depth},
                 .segment_count = 1,
                 .a_strides = m->a,
                 .b_stride = AC_PANEL,
                 .addend_stride = starts ? m->residual.row : m->c.row,
                 .c_stride = m->c.row,
                 .bounds = ends ? ac_bounds_of(m->activation) : AC_UNBOUNDED,
                 .prefetch = (uintptr_t)w->panels};
  if (job->copies_a) {
    tile.a_strides = (AcStrides){job->slab_depth + AC_LINE_FLOATS, 1};
    ac_copy_matrix(w->band, tile.a_strides, a, m->a, band->rows, slab.depth);
    a = w->band;
  }
  for (int64_t row = 0, height; row < band->rows; row += height) {
    height = ac_tile_height(band->rows - row);
    tile.a = a + row * tile.a_strides.row;
    for (int64_t column = 0; column < slab.columns; column += AC_PANEL) {
      fetch_a_turn(&w->next_band);
      fetch_a_turn(&w->next_slab);
      tile.columns = (int)ac_min(AC_PANEL, slab.columns - column);
      tile.b = w->panels + column * slab.depth;
      tile.bias = ac_optional(bias, column);
      tile.addend = ac_optional(addend, row * tile.addend_stride + column);
      tile.c = c + row * m->c.row + column;
      ac_tile(&tile, (int)height);
    }
    if (ends && !ac_is_only_bounds(m->activation))
      ac_activate(m->activation, c + row * m->c.row, m->c.row, height, slab.columns);
  }
}

static int64_t tiles_of(int64_t rows, Slab slab) {
  return ac_ceil_div(rows, AC_TILE_ROWS) * ac_ceil_div(slab.columns, AC_PANEL);
}

static void multiply_slab(Walk *w, Slab slab, Slab next_slab) {
  const AcMatmul *m = w->job->matmul;
  bool awaits_slab = next_slab.columns > 0;
  pack_slab(w, slab);
  w->next_slab = (Fetcher){0};
  Band band = band_at(w, w->first_line);
  for (int64_t line = w->first_line; line < w->end_line;) {
    if (awaits_slab && w->end_line - line <= LEAD_ROWS) {
      w->next_slab = fetcher_of(slab_source(w, next_slab), m->b, next_slab.depth, next_slab.columns,
                                tiles_of(w->end_line - line, slab));
      awaits_slab = false;
    }
    line += band.rows;
    const bool is_last = line == w->end_line;
    const Band next = band_at(w, is_last ? w->first_line : line);
    const Slab its_slab = is_last ? next_slab : slab;
    w->next_band = fetcher_of(band_source(w->job, &next, its_slab), m->a, next.rows, its_slab.depth,
                              tiles_of(band.rows, slab));
    multiply_band(w, &band, slab);
    band = next;
  }
}

static int64_t b_offset(const AcMatmul *m, int64_t line) {
  return ac_batch_locate(&m->batch, line / m->rows).of[B];
}

static void multiply_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcMatmul *m = job->matmul;
  const int64_t panels = ac_even_piece(share.end_unit - share.first_unit, job->slab_panels);
  Walk w = {job, .end_line = share.first_line,
            .end_column = ac_min(m->columns, share.end_unit * AC_PANEL),
            .slab_columns = panels * AC_PANEL, .panels = job->workspace + share.thread * job->room};
  w.band = w.panels + w.slab_columns * job->slab_depth;
  while (w.end_line < share.end_line) {
    w.first_line = w.end_line;
    const int64_t offset = b_offset(m, w.first_line);
    while (w.end_line < share.end_line && b_offset(m, w.end_line) == offset)
      w.end_line = ac_min(share.end_line, (w.end_line / m->rows + 1) * m->rows);
    w.b = job->b + offset;
    for (Slab slab = slab_at(&w, 0, share.first_unit * AC_PANEL), next; slab.columns > 0;
         slab = next) {
      next = slab_at(&w, slab.first_row + slab.depth, slab.first_column);
      multiply_slab(&w, slab, next);
    }
  }
}

void ac_matmul_unpacked(AcRun *run, const AcMatmul *m, float *c, const float *a, const float *b,
                        const float *bias, const float *residual, void *workspace, int64_t room,
                        int threads) {
  if (m->depth == 0) {
    ac_matmul(run, m, c, a, b, bias, residual);
    return;
  }
  Job job = {m, c, a, b, bias, residual, workspace, room, .copies_a = m->a.column != 1};
  const bool is_cramped =
      room < ac_min(2 * AC_UNPACKED_LEAST_ROOM, ac_unpacked_room(m->depth, m->columns));
  const int64_t deepest = is_cramped     ? CRAMPED_DEPTH
                          : job.copies_a ? BAND_DEPTH
                                         : AC_UNPACKED_DEPTH;
  job.slab_depth = ac_round_up(ac_even_piece(m->depth, deepest), AC_LINE_FLOATS);
  if (job.copies_a) room -= AC_UNPACKED_BAND * (job.slab_depth + AC_LINE_FLOATS);
  job.slab_panels = ac_min(room, SLAB_FLOATS) / (job.slab_depth * AC_PANEL);

  const double panel = (double)m->depth * AC_PANEL;
  const AcGrid grid = {.lines = ac_batch_count(&m->batch) * m->rows,
                       .units = ac_ceil_div(m->columns, AC_PANEL),
                       .cell_cost = panel,
                       .line_cost = (double)m->depth * AC_READ_COST,
                       .unit_cost = 2 * panel * AC_READ_COST,
                       .least_lines = 2 * LEAD_ROWS,
                       .least_units = 2 * job.slab_panels,
                       .most_threads = threads};
  ac_share_grid(run, grid, multiply_share, &job);
}
