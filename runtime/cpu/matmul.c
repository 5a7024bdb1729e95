// Turns a batch of matrix products into strips. Those that share a B also share a block.
#include "runtime/cpu/matmul.h"

#include "runtime/cpu/product.h"

enum { C, A, B, RESIDUAL };

typedef struct {
  const AcMatmul *matmul;
  AcProduct product;
} Job;

static void multiply_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcMatmul *m = job->matmul;
  AcProduct product = job->product;
  AcBlock block;
  ac_block_begin(&block, &product, share.first_unit, share.end_unit,
                 share.end_line - share.first_line);
  for (int64_t line = share.first_line; line < share.end_line;) {
    AcOffsets at = ac_batch_locate(&m->batch, line / m->rows);
    if (product.weights != job->product.weights + at.of[B]) {
      ac_block_flush(&block);
      product.weights = job->product.weights + at.of[B];
    }
    int64_t row = line % m->rows;
    AcStrip strip = {.pixels = ac_min(m->rows - row, share.end_line - line),
                     .input = {at.of[A] + row * m->a.row, m->a.row},
                     .output = {at.of[C] + row * m->c.row, m->c.row},
                     .residual = {at.of[RESIDUAL] + row * m->residual.row, m->residual.row},
                     .taps = m->depth ? AC_ONE_TAP : (AcTaps){.count = {0}}};
    ac_block_add(&block, &strip);
    line += strip.pixels;
  }
  ac_block_flush(&block);
}

static void multiply(AcRun *run, const AcMatmul *matmul, float *c, const float *a, const float *b,
                     const AcNarrowWeights *narrow, const float *bias, const float *residual) {
  Job job = {matmul,
             {.groups = 1,
              .taps = 1,
              .channels = matmul->depth,
              .columns = matmul->columns,
              .input = a,
              .weights = b,
              .narrow = narrow,
              .bias = bias,
              .residual = residual,
              .output = c,
              .input_step = matmul->a.column,
              .output_step = matmul->c.column,
              .residual_step = matmul->residual.column,
              .packed = matmul->packed,
              .weight_strides = matmul->b,
              .activation = matmul->activation}};
  if (matmul->depth == 0) { // strips without taps read neither A nor B, which may then be NULL
    job.product.input = job.product.weights = c;
    job.product.channels = 1;
    job.product.packed = true;
  }
  int64_t lines = ac_batch_count(&matmul->batch) * matmul->rows;
  ac_share_grid(run, ac_product_grid(&job.product, lines, 1), multiply_share, &job);
}

void ac_matmul(AcRun *run, const AcMatmul *matmul, float *c, const float *a, const float *b,
               const float *bias, const float *residual) {
  multiply(run, matmul, c, a, b, NULL, bias, residual);
}

void ac_narrow_matmul(AcRun *run, const AcMatmul *matmul, float *c, const float *a,
                      const AcNarrowWeights *b, const float *bias, const float *residual) {
  multiply(run, matmul, c, a, b->weights, b, bias, residual);
}
