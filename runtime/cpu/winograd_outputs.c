// The last half of Winograd's transform of the output, down each column of a patch.
#include "runtime/cpu/points.h"
#include "runtime/cpu/winograd_block.h"

// Through the points, the outputs and their addends.
typedef struct {
  int64_t point, y_down, y_across, addend_down, addend_across;
} Steps;

// One vector of filters of one patch.
typedef struct {
  const float *points, *addend; // the latter may be NULL
  float *y;
  int rows, columns, lanes;
  Vec bias, low, high;
} Results;

// With no points, `count` rows are only summed.
INLINE void store_patch(int points, int outputs, int count, Steps steps, Results r) {
  for (int left = r.columns; left > 0; left--, r.points += STRIPE, r.y += steps.y_across) {
    Vec values[AC_MOST_ROWS], sums[AC_MOST_ROWS];
    KEEP(r.points);
    KEEP(r.y);
    EACH(i, points) values[i] = vec_load(r.points + i * steps.point);
    if (points) interpolate(points, outputs, values, sums);
    if (!points) sums[0] = vec_load(r.points);
    for (int64_t i = 1; !points && i < count; i++) sums[0] += vec_load(r.points + i * steps.point);
    const int most = points ? points - 1 : 1;
    EACH(i, most) {
      if (i == r.rows) break;
      Vec sum = sums[i] + r.bias;
      if (r.addend) sum += vec_load_part(r.addend + i * steps.addend_down, r.lanes);
      vec_store_part(r.y + i * steps.y_down, vec_clamp(sum, r.low, r.high), r.lanes);
    }
    if (r.addend) r.addend += steps.addend_across;
  }
}

// Three taps, all the rows and a whole vector are the usual case, and need no tests.
INLINE void store_either(int points, const Side *down, Steps steps, Results r) {
  const int usual = points ? points - 2 : 1;
  if (down->outputs != usual || r.rows != usual || r.lanes < AC_LANES) {
    store_patch(points, down->outputs, down->points, steps, r);
    return;
  }
  r.rows = usual;
  r.lanes = AC_LANES;
  if (r.addend) {
    store_patch(points, usual, down->points, steps, r);
  } else {
    r.addend = NULL;
    store_patch(points, usual, down->points, steps, r);
  }
}

INLINE void scatter(int points, const WinogradBlock *block, Stripe stripe) {
  const WinogradJob *job = block->job;
  const AcConv *conv = &job->how->conv;
  const Side *down = &job->down, *across = &job->across;
  const bool starts = block->first_channel == 0,
             ends = block->first_channel + block->channels == conv->channels;
  const AcBounds bounds = ends ? ac_bounds_of(conv->activation) : AC_UNBOUNDED;
  const int64_t filter = block->group * conv->filters + stripe.first;
  const Steps steps = {(int64_t)block->patches * across->outputs * STRIPE,
                       down->axis.dilation * down->output, across->axis.dilation * across->output,
                       down->axis.dilation * (starts ? down->residual : down->output),
                       across->axis.dilation * (starts ? across->residual : across->output)};
  const float *from = block->outputs;
  for (const Corner *at = block->corners; at < block->corners + block->patches;
       at++, from += across->outputs * STRIPE) {
    if (at->rows <= 0 || at->columns <= 0) continue;
    float *y = job->y + at->output + filter;
    const float *addend = starts ? ac_optional(job->residual, at->residual + filter) : y;
    for (int c = 0; c < stripe.count; c += AC_LANES) {
      const int lanes = stripe.count - c;
      const Vec bias =
          starts && job->bias ? vec_load_part(job->bias + filter + c, lanes) : (Vec){0};
      store_either(points, down, steps,
                   (Results){from + c, ac_optional(addend, c), y + c, at->rows, at->columns, lanes,
                             bias, vec_splat(bounds.low), vec_splat(bounds.high)});
    }
  }
}

void ac_winograd_scatter(const WinogradBlock *block, Stripe stripe) {
  if (block->job->down.outputs == 1)
    scatter(0, block, stripe);
  else if (block->job->down.points == 6)
    scatter(6, block, stripe);
  else
    scatter(4, block, stripe);
}
