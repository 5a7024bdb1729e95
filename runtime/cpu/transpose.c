// A block has few rows and many columns, so that the lines that it writes do not evict each other.
#include "runtime/cpu/transpose.h"

#include "runtime/cpu/strip.h"
#include "runtime/cpu/tile.h"

enum { Y, X };
enum { BLOCK_ROWS = 16, BLOCK_COLUMNS = 256 };

typedef struct {
  const AcTranspose *transpose;
  float *y;
  const float *x;
  int64_t row_blocks;
} Job;

static void copy_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcTranspose *t = job->transpose;
  for (int64_t line = share.first_line; line < share.end_line; line++) {
    const AcOffsets at = ac_batch_locate(&t->batch, line / job->row_blocks);
    const int64_t row = line % job->row_blocks * BLOCK_ROWS;
    for (int64_t column = share.first_unit * BLOCK_COLUMNS; column < share.end_unit * BLOCK_COLUMNS;
         column += BLOCK_COLUMNS)
      ac_copy_matrix(job->y + at.of[Y] + row * t->y.row + column * t->y.column, t->y,
                     job->x + at.of[X] + row * t->x.row + column * t->x.column, t->x,
                     ac_min(BLOCK_ROWS, t->rows - row), ac_min(BLOCK_COLUMNS, t->columns - column));
  }
}

void ac_transpose(AcRun *run, const AcTranspose *t, float *y, const float *x) {
  const Job job = {t, y, x, ac_ceil_div(t->rows, BLOCK_ROWS)};
  const AcGrid grid = {
      ac_batch_count(&t->batch) * job.row_blocks, ac_ceil_div(t->columns, BLOCK_COLUMNS),
      (double)(ac_min(BLOCK_ROWS, t->rows) * ac_min(BLOCK_COLUMNS, t->columns) * AC_READ_COST)};
  ac_share_grid(run, grid, copy_share, &job);
}
