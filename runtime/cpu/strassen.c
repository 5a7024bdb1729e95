// The seven sums of a block of pairs' halves go into the workspace. For each stretch of columns,
// one product of seven groups then gives the terms that the results are sums of.
#include "runtime/cpu/strassen.h"

#include "runtime/cpu/product.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

enum { C, A, RESIDUAL };
enum { TERMS = 7, STRETCH = 2 * AC_SPAN, PAIR_LEAD = 2 };

typedef struct {
  const AcStrassen *strassen;
  float *c;
  const float *a, *weights, *bias, *residual;
  float *workspace;
  int64_t sample_pairs, half_depth;
  int64_t input_stride; // from one term's inputs to the next's
} Job;

// A sample's last row, if it is odd, is paired with itself, and the second result is dropped.
typedef struct {
  AcOffsets upper, lower;
  bool is_whole;
} Pair;

static Pair pair_at(const Job *job, int64_t index) {
  const AcStrassen *s = job->strassen;
  int64_t within = 2 * (index % job->sample_pairs);
  int64_t row = index / job->sample_pairs * s->sample_rows + within;
  bool is_whole = within + 1 < s->sample_rows;
  return (Pair){ac_batch_locate(&s->rows, row), ac_batch_locate(&s->rows, row + is_whole),
                is_whole};
}

// Nothing is computed while pairs are gathered and scattered, so both ask for the rows of one that
// is so many further on.
INLINE void prefetch_pair(const float *base, int64_t upper, int64_t lower, int64_t column) {
  int64_t lead = 2 * PAIR_LEAD * (lower - upper);
  prefetch_at(base, upper + lead + column);
  prefetch_at(base, lower + lead + column);
}

static void gather_pair(Job job, Pair pair, float *to) {
  const float *upper = job.a + pair.upper.of[A], *lower = job.a + pair.lower.of[A];
  for (int64_t i = 0, half = job.half_depth; i < half; i += AC_LANES) {
    Vec p = vec_load_part(upper + i, half - i), q = vec_load_part(upper + half + i, half - i);
    Vec r = vec_load_part(lower + i, half - i), s = vec_load_part(lower + half + i, half - i);
    Vec sums[TERMS] = {p + s, r + s, p, s, p + q, r - p, q - s};
    UNROLLED for (int term = 0; term < TERMS; term++) {
      vec_store_part(to + term * job.input_stride + i, sums[term], half - i);
    }
    prefetch_pair(job.a, pair.upper.of[A], pair.lower.of[A], 2 * i);
  }
}

// Finishes a vector of results.
INLINE void store_sum(const Job *job, AcBounds bounds, AcOffsets row, int64_t column, Vec sum,
                      int64_t left) {
  if (job->bias) sum += vec_load_part(job->bias + column, left);
  if (job->residual) sum += vec_load_part(job->residual + row.of[RESIDUAL] + column, left);
  sum = vec_clamp(sum, vec_splat(bounds.low), vec_splat(bounds.high));
  vec_store_part(job->c + row.of[C] + column, sum, left);
}

static void scatter_pair(Job job, Pair pair, const float *terms, int64_t first, int64_t half) {
  AcActivation activation = job.strassen->activation;
  AcBounds bounds = ac_bounds_of(activation);
  for (int64_t i = 0; i < half; i += AC_LANES) {
    prefetch_pair(job.c, pair.upper.of[C], pair.lower.of[C], first + 2 * i);
    if (job.residual)
      prefetch_pair(job.residual, pair.upper.of[RESIDUAL], pair.lower.of[RESIDUAL], first + 2 * i);
    Vec m[TERMS];
    UNROLLED for (int term = 0; term < TERMS; term++) {
      m[term] = vec_load_part(terms + term * half + i, half - i);
    }
    store_sum(&job, bounds, pair.upper, first + i, m[0] + m[3] - m[4] + m[6], half - i);
    store_sum(&job, bounds, pair.upper, first + half + i, m[2] + m[4], half - i);
    if (!pair.is_whole) continue;
    store_sum(&job, bounds, pair.lower, first + i, m[1] + m[3], half - i);
    store_sum(&job, bounds, pair.lower, first + half + i, m[0] - m[1] + m[2] + m[5], half - i);
  }
  if (!ac_is_only_bounds(activation))
    ac_activate(activation, job.c + pair.upper.of[C] + first, pair.lower.of[C] - pair.upper.of[C],
                1 + pair.is_whole, 2 * half);
}

static void multiply_stretch(const Job *job, float *terms, const float *inputs, int64_t pairs,
                             int64_t first, int64_t half) {
  AcProduct product = {.groups = TERMS,
                       .taps = 1,
                       .channels = job->half_depth,
                       .columns = half,
                       .group_channels = job->input_stride,
                       .input = inputs,
                       .weights = job->weights + first / 2 * TERMS * job->half_depth,
                       .output = terms,
                       .input_step = 1,
                       .output_step = 1,
                       .packed = true};
  AcStrip strip = {pairs, .input = {0, job->half_depth}, .output = {0, TERMS * half},
                   .taps = AC_ONE_TAP};
  AcBlock block;
  ac_block_begin(&block, &product, 0, ac_product_panels(&product), pairs);
  ac_block_add(&block, &strip);
  ac_block_flush(&block);
}

static void multiply_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcStrassen *s = job->strassen;
  int64_t term_floats = (int64_t)s->block * TERMS * AC_SPAN;
  float *terms = job->workspace + share.thread * (term_floats + TERMS * job->input_stride);
  float *inputs = terms + term_floats;

  for (int64_t line = share.first_line, pairs; line < share.end_line; line += pairs) {
    pairs = ac_tile_block(share.end_line - line, s->block);
    for (int64_t i = 0; i < pairs; i++)
      gather_pair(*job, pair_at(job, line + i), inputs + i * job->half_depth);
    for (int64_t unit = share.first_unit; unit < share.end_unit; unit++) {
      int64_t first = unit * STRETCH, half = ac_min(STRETCH, s->columns - first) / 2;
      multiply_stretch(job, terms, inputs, pairs, first, half);
      for (int64_t i = 0; i < pairs; i++)
        scatter_pair(*job, pair_at(job, line + i), terms + i * TERMS * half, first, half);
    }
  }
}

void ac_strassen(AcRun *run, const AcStrassen *strassen, float *c, const float *a,
                 const float *weights, const float *bias, const float *residual, void *workspace) {
  Job job = {strassen,
             c,
             a,
             weights,
             bias,
             residual,
             workspace,
             .sample_pairs = ac_ceil_div(strassen->sample_rows, 2),
             .half_depth = strassen->depth / 2,
             .input_stride = strassen->block * (strassen->depth / 2)};
  double inputs = (double)(TERMS * job.half_depth), stretch = inputs * AC_SPAN;
  AcGrid grid = {ac_batch_count(&strassen->rows) / strassen->sample_rows * job.sample_pairs,
                 ac_ceil_div(strassen->columns, STRETCH),
                 .cell_cost = stretch,
                 .line_cost = inputs * AC_READ_COST,
                 .unit_cost = stretch * AC_READ_COST,
                 .least_lines = strassen->block,
                 .most_threads = strassen->threads};
  ac_share_grid(run, grid, multiply_share, &job);
}
