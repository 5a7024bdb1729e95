// Each row is read a few times while it is in the cache: for its statistics, and then to be
// written.
#include "runtime/cpu/normalize.h"

#include "runtime/cpu/strip.h"
#include "runtime/cpu/vector.h"

enum { Y, X, SCALE, SHIFT };
enum {
  CHAINS = 4,        // of additions in flight at once
  SUM_BLOCK = 4096,  // elements summed in float32 before their sum joins a double
  ELEMENT_COST = 16, // in multiply-adds
  MOST_ROWS = 8,
  GROUP_FLOATS = 2048,
};

typedef struct {
  const void *parameters;
  float *y;
  const float *x, *scale, *shift;
} Job;

typedef enum { TERM_PLAIN, TERM_SQUARE, TERM_EXP } Term;

INLINE Vec term_of(Term term, Vec x) {
  return term == TERM_SQUARE ? x * x : term == TERM_EXP ? vec_exp(x) : x;
}

// The sum of term(x - origin). The terms are also kept, if there is an `out_terms`.
INLINE float sum_row(Term term, const float *x, int64_t length, float origin, float *out_terms) {
  double total = 0;
  for (int64_t i = 0; i < length;) {
    int64_t end = ac_min(length, i + SUM_BLOCK);
    Vec sums[CHAINS] = {{0}};
    for (; i + CHAINS * AC_LANES <= end; i += CHAINS * AC_LANES)
      UNROLLED for (int chain = 0; chain < CHAINS; chain++) {
        Vec v = term_of(term, vec_load(x + i + chain * AC_LANES) - origin);
        if (out_terms) vec_store(out_terms + i + chain * AC_LANES, v);
        sums[chain] += v;
      }
    for (; i < end; i += AC_LANES) {
      Vec v = term_of(term, vec_load_part(x + i, end - i) - origin);
      if (out_terms) vec_store_part(out_terms + i, v, end - i);
      sums[0] += vec_select(vec_lanes_below(end - i), v, (Vec){0});
    }
    total += vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
  }
  return (float)total;
}

// It may pass over a NaN, which spoils the sum that follows anyway.
static float row_maximum(const float *x, int64_t length) {
  Vec lowest = vec_splat(-INFINITY), largest = lowest;
  int64_t i = 0;
  for (; i + AC_LANES <= length; i += AC_LANES) largest = vec_at_least(largest, vec_load(x + i));
  if (i < length)
    largest = vec_at_least(
        largest, vec_select(vec_lanes_below(length - i), vec_load_part(x + i, length - i), lowest));
  return vec_largest(largest)[0];
}

static void softmax_row(const AcSoftmax *s, float *y, const float *x) {
  int64_t length = s->length;
  float largest = row_maximum(x, length);
  float sum = sum_row(TERM_EXP, x, length, largest, s->logarithm ? NULL : y);
  if (s->logarithm) {
    float log_sum = logf(sum);
    for (int64_t i = 0; i < length; i += AC_LANES)
      vec_store_part(y + i, vec_load_part(x + i, length - i) - largest - log_sum, length - i);
  } else {
    float factor = 1 / sum;
    for (int64_t i = 0; i < length; i += AC_LANES)
      vec_store_part(y + i, vec_load_part(y + i, length - i) * factor, length - i);
  }
}

static void softmax_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcSoftmax *s = job->parameters;
  for (int64_t row = share.first_line; row < share.end_line; row++) {
    AcOffsets at = ac_batch_locate(&s->rows, row);
    softmax_row(s, job->y + at.of[Y], job->x + at.of[X]);
  }
}

void ac_softmax(AcRun *run, const AcSoftmax *softmax, float *y, const float *x) {
  AcGrid grid = {ac_batch_count(&softmax->rows), 1, (double)softmax->length * ELEMENT_COST};
  ac_share_grid(run, grid, softmax_share, &(Job){softmax, y, x});
}

// Of a scale or shift, for the vector at element `i`.
INLINE Vec parameter_at(const float *piece, int64_t step, int64_t i, int64_t left, float absent) {
  return !piece ? vec_splat(absent) : step ? vec_load_part(piece + i, left) : vec_splat(*piece);
}

typedef struct {
  float mean, factor;
} Statistics;

INLINE float mean_of(const AcNormalize *n, const float *x) {
  const int64_t count = n->pieces * n->length;
  return n->centered ? sum_row(TERM_PLAIN, x, count, 0, NULL) / (float)count : 0;
}

INLINE float factor_of(const AcNormalize *n, const float *x, float mean) {
  const int64_t count = n->pieces * n->length;
  return 1 / sqrtf(sum_row(TERM_SQUARE, x, count, mean, NULL) / (float)count + n->epsilon);
}

static void normalize_row(const AcNormalize *n, Statistics row, float *y, const float *x,
                          const float *scales, const float *shifts) {
  const int64_t length = n->length, scale_step = n->scale.column, shift_step = n->shift.column;
  for (int64_t piece = 0; piece < n->pieces; piece++, x += length, y += length) {
    const float *scale = ac_optional(scales, piece * n->scale.row);
    const float *shift = ac_optional(shifts, piece * n->shift.row);
    int64_t i = 0;
    for (; scale && scale_step && shift && shift_step && i + AC_LANES <= length; i += AC_LANES)
      vec_store(y + i, vec_fma((vec_load(x + i) - row.mean) * row.factor, vec_load(scale + i),
                               vec_load(shift + i)));
    for (; i < length; i += AC_LANES) {
      int64_t left = length - i;
      Vec v = vec_fma((vec_load_part(x + i, left) - row.mean) * row.factor,
                      parameter_at(scale, scale_step, i, left, 1),
                      parameter_at(shift, shift_step, i, left, 0));
      vec_store_part(y + i, v, left);
    }
  }
}

// With g = dy * scale and u = (x - mean) * factor, dx = (g - mean(g) - u * mean(g * u)) * factor.
static void differentiate_row(const AcNormalize *n, Statistics row, float *dx, const float *x,
                              const float *scales, const float *dy) {
  int64_t length = n->length;
  double total = 0, weighted_total = 0;
  for (int64_t piece = 0, at = 0; piece < n->pieces; piece++, at += length) {
    const float *scale = ac_optional(scales, piece * n->scale.row);
    for (int64_t i = 0; i < length;) {
      Vec sum = {0}, weighted_sum = {0};
      for (int64_t end = ac_min(length, i + SUM_BLOCK); i < end; i += AC_LANES) {
        int64_t left = length - i;
        Vec g = vec_load_part(dy + at + i, left) * parameter_at(scale, n->scale.column, i, left, 1);
        sum += g;
        weighted_sum = vec_fma(g, vec_load_part(x + at + i, left) - row.mean, weighted_sum);
      }
      total += vec_sum(sum);
      weighted_total += vec_sum(weighted_sum);
    }
  }
  double count = (double)(n->pieces * length);
  float offset = n->centered ? (float)(total / count) : 0;
  float slope = (float)(weighted_total / count * row.factor * row.factor);
  for (int64_t piece = 0, at = 0; piece < n->pieces; piece++, at += length) {
    const float *scale = ac_optional(scales, piece * n->scale.row);
    for (int64_t i = 0; i < length; i += AC_LANES) {
      int64_t left = length - i;
      Vec g = vec_load_part(dy + at + i, left) * parameter_at(scale, n->scale.column, i, left, 1);
      Vec centered = vec_load_part(x + at + i, left) - row.mean;
      vec_store_part(dx + at + i, (g - offset - centered * slope) * row.factor, left);
    }
  }
}

typedef void RowWork(const AcNormalize *n, Statistics row, float *y, const float *x,
                     const float *scales, const float *shifts);

// Each stage of a short row waits for the one before, so a few rows go through them together.
INLINE void do_rows(RowWork *work, const Job *job, AcShare share) {
  const AcNormalize *n = job->parameters;
  const int64_t group = ac_clamp_i64(GROUP_FLOATS / ac_max(1, n->pieces * n->length), 1, MOST_ROWS);
  for (int64_t first = share.first_line; first < share.end_line; first += group) {
    const int64_t count = ac_min(group, share.end_line - first);
    AcOffsets at[MOST_ROWS];
    Statistics rows[MOST_ROWS];
    for (int64_t i = 0; i < count; i++) {
      at[i] = ac_batch_locate(&n->rows, first + i);
      rows[i].mean = mean_of(n, job->x + at[i].of[X]);
    }
    for (int64_t i = 0; i < count; i++)
      rows[i].factor = factor_of(n, job->x + at[i].of[X], rows[i].mean);
    for (int64_t i = 0; i < count; i++)
      work(n, rows[i], job->y + at[i].of[Y], job->x + at[i].of[X],
           ac_optional(job->scale, at[i].of[SCALE]), ac_optional(job->shift, at[i].of[SHIFT]));
  }
}

static void normalize_share(const void *job, AcShare share) { do_rows(normalize_row, job, share); }
static void gradient_share(const void *job, AcShare share) {
  do_rows(differentiate_row, job, share);
}

static AcGrid grid_of(const AcNormalize *n) {
  return (AcGrid){ac_batch_count(&n->rows), 1, (double)(n->pieces * n->length) * ELEMENT_COST};
}

void ac_normalize(AcRun *run, const AcNormalize *normalize, float *y, const float *x,
                  const float *scale, const float *shift) {
  ac_share_grid(run, grid_of(normalize), normalize_share, &(Job){normalize, y, x, scale, shift});
}

void ac_normalize_gradient(AcRun *run, const AcNormalize *normalize, float *dx, const float *x,
                           const float *scale, const float *dy) {
  ac_share_grid(run, grid_of(normalize), gradient_share, &(Job){normalize, dx, x, scale, dy});
}
