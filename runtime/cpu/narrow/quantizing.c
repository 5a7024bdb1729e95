// An integer product whose input is floats. They become codes a band of rows at a time, so that all
// the codes are never held beside them.
#include "runtime/cpu/narrow/finish.h"

enum { Y, X, WEIGHTS, RESIDUAL, LARGEST_CODE = 255 };

typedef struct {
  uint8_t *codes;
  const float *x;
  int64_t depth, stride;
  float scale, zero;
} Band;

// Clamping before rounding gives the same codes, since the bounds are whole.
static void quantize_rows(const void *argument, AcShare share) {
  const Band band = *(const Band *)argument;
  const Vec low = vec_splat(-band.zero), high = vec_splat(LARGEST_CODE - band.zero);
  for (int64_t row = share.first_line; row < share.end_line; row++)
    for (int64_t i = 0; i < band.depth; i += AC_LANES) {
      const Vec ratio = vec_load_part(band.x + row * band.stride + i, band.depth - i) / band.scale;
      const Words rounded = (Words)(vec_clamp(ratio, low, high) + AC_ROUNDER);
      lanes_store_bytes(band.codes + row * band.depth + i, rounded + (uint32_t)band.zero,
                        band.depth - i);
    }
}

void ac_quantizing_matmul(AcRun *run, const AcIntegerMatmul *m, const AcIntegerOperands *operands,
                          void *workspace, int64_t most_rows) {
  enum { ELEMENT_COST = 32 };
  Band band = {
      workspace, NULL, m->depth, m->x, *operands->x_scale, *(const uint8_t *)operands->x_zero};
  AcIntegerMatmul part = *m;
  part.x = m->depth;
  part.batch.rank = 0;
  AcIntegerOperands on = *operands;
  on.x = workspace;
  for (int64_t i = 0; i < ac_batch_count(&m->batch); i++) {
    const AcOffsets at = ac_batch_locate(&m->batch, i);
    for (int64_t row = 0; row < m->rows; row += part.rows) {
      part.rows = ac_even_piece(m->rows - row, most_rows);
      band.x = (const float *)operands->x + at.of[X] + row * m->x;
      on.y = (float *)operands->y + at.of[Y] + row * m->y;
      on.residual = ac_optional(operands->residual, at.of[RESIDUAL] + row * m->residual);
      ac_share_integer_grid(run, (AcIntegerGrid){part.rows, 1, ELEMENT_COST * m->depth},
                            quantize_rows, &band);
      ac_integer_matmul(run, &part, &on, NULL);
    }
  }
}
