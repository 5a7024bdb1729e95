// The sum of two tensors of codes, a vector of a row at a time.
#include "runtime/cpu/narrow/finish.h"

enum { Y, A, B, PIECE = 4096 };

typedef struct {
  const AcByteSum *sum;
  uint8_t *y;
  const uint8_t *a, *b;
} Job;

INLINE Words load_codes(const uint8_t *from, int64_t step, int64_t left, bool is_dense) {
  if (is_dense) return lanes_load_bytes(from, left);
  Words codes = {0};
  for (int i = 0; i < AC_LANES && i < left; i++) codes[i] = from[i * step];
  return codes;
}

INLINE void store_codes(uint8_t *to, int64_t step, Words codes, int64_t left, bool is_dense) {
  if (is_dense) lanes_store_bytes(to, codes, left);
  for (int i = 0; !is_dense && i < AC_LANES && i < left; i++) to[i * step] = (uint8_t)codes[i];
}

// Signed codes are read as unsigned ones, 128 higher.
INLINE void add_rows(const Job *job, AcShare share, bool has_b, bool is_dense) {
  const AcByteSum s = *job->sum;
  const uint32_t flips[2] = {s.is_signed[0] ? AC_SIGN_BIT : 0, s.is_signed[1] ? AC_SIGN_BIT : 0};
  const uint32_t weights[2] = {(uint32_t)s.sum.weights[0], (uint32_t)s.sum.weights[1]};
  const Words offset =
      words_splat((uint32_t)s.sum.offset - weights[0] * flips[0] - weights[1] * flips[1]);
  const Words factor = word_spread(&job->sum->sum.factor);
  const int64_t first = share.first_unit * PIECE, end = ac_min(s.length, share.end_unit * PIECE);
  const int64_t inner = s.rows.rank ? s.rows.axes[s.rows.rank - 1].extent : 1;
  for (int64_t row = share.first_line; row < share.end_line;) {
    AcOffsets at = ac_batch_locate(&s.rows, row);
    const int64_t *strides = s.rows.axes[s.rows.rank ? s.rows.rank - 1 : 0].strides;
    for (int64_t stop = ac_min(share.end_line, (row / inner + 1) * inner); row < stop; row++) {
      for (int64_t i = first; i < end; i += AC_LANES) {
        const Words a =
            load_codes(job->a + at.of[A] + i * s.steps[A], s.steps[A], end - i, is_dense);
        Words total = add_short_products(offset, a ^ flips[0], words_splat(weights[0]));
        if (has_b) {
          const Words b =
              load_codes(job->b + at.of[B] + i * s.steps[B], s.steps[B], end - i, is_dense);
          total = add_short_products(total, b ^ flips[1], words_splat(weights[1]));
        }
        store_codes(job->y + at.of[Y] + i * s.steps[Y], s.steps[Y],
                    rescaled(total, factor, s.sum.codes) + (uint32_t)s.sum.codes.zero, end - i,
                    is_dense);
      }
      EACH(k, B + 1) at.of[k] += strides[k];
    }
  }
}

static void add_share(const void *argument, AcShare share) {
  const Job job = *(const Job *)argument;
  const int64_t *steps = job.sum->steps;
#ifndef AC_PORTABLE
  if (steps[Y] == 1 && steps[A] == 1 && (!job.b || steps[B] == 1)) {
    if (job.b)
      add_rows(&job, share, true, true);
    else
      add_rows(&job, share, false, true);
    return;
  }
#endif
  (void)steps;
  add_rows(&job, share, job.b, false);
}

void ac_byte_sum(AcRun *run, const AcByteSum *sum, void *y, const void *a, const void *b) {
  enum { ELEMENT_COST = 8 };
  const AcIntegerGrid grid = {ac_batch_count(&sum->rows), ac_ceil_div(sum->length, PIECE),
                              ELEMENT_COST * ac_min(sum->length, PIECE)};
  ac_share_integer_grid(run, grid, add_share, &(Job){sum, y, a, b});
}
