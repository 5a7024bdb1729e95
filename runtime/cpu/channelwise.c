// Depthwise convolution and pooling differ only in how a tap joins the running result. Both hold
// one vector of channels for each of a few pixels of a strip, and go through the taps.
#include "runtime/cpu/channelwise.h"

#include "runtime/cpu/sliding.h"
#include "runtime/cpu/vector.h"

enum { MOST_PIXELS = 6, PIXEL_LEAD = 2 * MOST_PIXELS, UNIT_CHANNELS = 64, PIECE_PIXELS = 672 };

typedef enum { JOIN_MAX, JOIN_SUM, JOIN_WEIGHTED, JOIN_GROUPED } Join;

typedef struct {
  Join join;
  const AcWindow *window;
  int64_t channels, taps;
  int group_size;
  float *y;
  const float *x, *weights, *bias, *residual;
  AcActivation activation;
  AcPoolKind pool;
  const AcDepthwise *sliding; // NULL unless ac_slide takes it
} Job;

// A few pixels of a strip.
typedef struct {
  const Job *job;
  const AcStrip *strip;
  int64_t first_channel, end_channel;
  float *y;
  const float *x, *residual;
  float divisor;
} Pixels;

#define EACH_PIXEL(p) UNROLLED for (int p = 0; p < count; p++)

INLINE bool is_convolution(Join join) { return join >= JOIN_WEIGHTED; }

INLINE void join_tap(Join join, const Job *job, int count, const Vec *x, int64_t weight,
                     Vec *results) {
  if (join == JOIN_MAX) {
    EACH_PIXEL(p) results[p] = vec_larger(results[p], x[p]);
  } else if (join == JOIN_SUM) {
    EACH_PIXEL(p) results[p] += x[p];
  } else if (join == JOIN_WEIGHTED) {
    EACH_PIXEL(p) results[p] = vec_fma(x[p], vec_load(job->weights + weight), results[p]);
  } else {
    // Each lane takes its group's channels in turn.
    VecMask from = (VecMask){VEC_LANE_NUMBERS} & -job->group_size;
    for (int64_t i = 0; i < job->group_size; i++, from += 1) {
      Vec w = vec_load(job->weights + weight * job->group_size + i * AC_LANES);
      EACH_PIXEL(p) results[p] = vec_fma(vec_permute(x[p], from), w, results[p]);
    }
  }
}

INLINE void join_taps(Join join, const Pixels *at, int count, int64_t channel, int lanes,
                      Vec *results) {
  const AcTaps *taps = &at->strip->taps;
  int64_t stride = at->strip->input.stride;
  for (int64_t z = 0; z < taps->count[AC_Z]; z++)
    for (int64_t y = 0; y < taps->count[AC_Y]; y++) {
      int64_t input = channel + ac_tap_offset(taps, z, y, 0);
      int64_t weight = channel * at->job->taps + ac_tap_number(taps, z, y, 0) * AC_LANES;
      KEEP(input);
      EACH_PIXEL(p) prefetch_at(at->x, input + (p + PIXEL_LEAD) * stride);
      for (int64_t left = taps->count[AC_X]; left > 0; left--) {
        Vec x[MOST_PIXELS];
        EACH_PIXEL(p) x[p] = vec_load_part(at->x + input + p * stride, lanes);
        join_tap(join, at->job, count, x, weight, results);
        input += taps->input_step[AC_X];
        weight += taps->number_step[AC_X] * AC_LANES;
      }
    }
}

INLINE void do_vector(Join join, const Pixels *at, int count, int64_t channel, int lanes) {
  const Job *job = at->job;
  Vec results[MOST_PIXELS], start = vec_splat(join == JOIN_MAX ? -INFINITY : 0);
  if (is_convolution(join) && job->bias) start = vec_load_part(job->bias + channel, lanes);
  EACH_PIXEL(p) results[p] = start;
  join_taps(join, at, count, channel, lanes, results);
  if (is_convolution(join) && at->residual) EACH_PIXEL(p) {
      results[p] += vec_load_part(at->residual + p * at->strip->residual.stride + channel, lanes);
    }
  AcBounds bounds = ac_bounds_of(job->activation);
  float *y = at->y + channel;
  int64_t stride = at->strip->output.stride;
  EACH_PIXEL(p) {
    Vec result = results[p];
    if (join == JOIN_SUM) result /= at->divisor;
    if (is_convolution(join))
      result = vec_clamp(result, vec_splat(bounds.low), vec_splat(bounds.high));
    vec_store_part(y + p * stride, result, lanes);
  }
}

INLINE void do_channels(Join join, const Pixels *at, int count) {
  int64_t channel = at->first_channel;
  for (; channel + AC_LANES <= at->end_channel; channel += AC_LANES)
    do_vector(join, at, count, channel, AC_LANES);
  if (channel < at->end_channel)
    do_vector(join, at, count, channel, (int)(at->end_channel - channel) % AC_LANES);
}

typedef void Kernel(const Pixels *at);
#define DEFINE_KERNEL(join, count)                                                                 \
  static void join##_##count(const Pixels *at) { do_channels(join, at, count); }
#define NAME_KERNEL(join, count) [join][count - 1] = join##_##count,
#define COUNTS(X, join) X(join, 1) X(join, 2) X(join, 3) X(join, 4) X(join, 5) X(join, 6)
#define KERNELS(X)                                                                                 \
  COUNTS(X, JOIN_WEIGHTED) COUNTS(X, JOIN_GROUPED) COUNTS(X, JOIN_MAX) COUNTS(X, JOIN_SUM)
KERNELS(DEFINE_KERNEL)
static Kernel *const kernels[][MOST_PIXELS] = {KERNELS(NAME_KERNEL)};

static float divisor_of(const Job *job, const AcTaps *taps) {
  if (job->pool == AC_POOL_AVERAGE) return (float)ac_max(1, ac_tap_count(taps));
  return job->pool == AC_POOL_AVERAGE_PADDED ? (float)job->taps : 1;
}

static void do_strip(void *visitor, const AcStrip *strip) {
  Pixels *at = visitor;
  const Job *job = at->job;
  at->strip = strip;
  at->divisor = divisor_of(job, &strip->taps);
  int64_t piece = ac_even_piece(strip->pixels, MOST_PIXELS);
  for (int64_t pixel = 0; pixel < strip->pixels; pixel += piece) {
    int64_t count = ac_min(piece, strip->pixels - pixel);
    at->x = job->x + strip->input.offset + pixel * strip->input.stride;
    at->y = job->y + strip->output.offset + pixel * strip->output.stride;
    at->residual =
        ac_optional(job->residual, strip->residual.offset + pixel * strip->residual.stride);
    kernels[job->join][count - 1](at);
    if (!ac_is_only_bounds(job->activation))
      ac_activate(job->activation, at->y + at->first_channel, strip->output.stride, count,
                  at->end_channel - at->first_channel);
  }
}

static void do_share(const void *argument, AcShare share) {
  const Job *job = argument;
  Pixels at = {.job = job,
               .first_channel = share.first_unit * UNIT_CHANNELS,
               .end_channel = ac_min(job->channels, share.end_unit * UNIT_CHANNELS)};
  if (job->sliding)
    ac_slide((AcSliding){job->sliding, at.first_channel, at.end_channel, job->y, job->x,
                         job->weights, job->bias, job->residual, job->join == JOIN_SUM},
             share.first_line, share.end_line);
  else
    ac_window_walk(job->window, share.first_line, share.end_line, do_strip, &at);
}

static void run_job(AcRun *run, Job job) {
  job.taps = ac_window_taps(job.window);
  // A tap, which is a load, costs two of a matrix product's multiply-adds, and a store about four.
  double cell_cost = (double)ac_window_line_pixels(job.window) * UNIT_CHANNELS *
                     (2.0 * (double)(job.taps * job.group_size) + 4);
  // Whole pixels stream best, so lines are cut first.
  AcGrid grid = {ac_window_lines(job.window), ac_ceil_div(job.channels, UNIT_CHANNELS), cell_cost,
                 .line_cost = cell_cost,
                 .least_lines = ac_ceil_div(PIECE_PIXELS, ac_window_line_pixels(job.window))};
  ac_share_grid(run, grid, do_share, &job);
}

void ac_depthwise(AcRun *run, const AcDepthwise *conv, float *y, const float *x,
                  const float *weights, const float *bias, const float *residual) {
  run_job(run,
          (Job){conv->group_size > 1 ? JOIN_GROUPED : JOIN_WEIGHTED, &conv->window, conv->channels,
                .group_size = conv->group_size, .y = y, .x = x, .weights = weights, .bias = bias,
                .residual = residual, .activation = conv->activation,
                .sliding = conv->group_size == 1 && ac_can_slide(&conv->window) ? conv : NULL});
}

// A mean over all the taps is a depthwise convolution, and slides like one.
void ac_pool(AcRun *run, const AcPool *pool, float *y, const float *x) {
  enum { MOST_TAPS = 25 };
  Job job = {pool->kind == AC_POOL_MAX ? JOIN_MAX : JOIN_SUM,
             &pool->window,
             pool->channels,
             .y = y,
             .x = x,
             .group_size = 1,
             .pool = pool->kind};
  const int64_t taps = ac_window_taps(&pool->window);
  if (taps > MOST_TAPS || pool->kind != AC_POOL_AVERAGE_PADDED || AC_LANES == 4 ||
      !ac_can_slide(&pool->window)) {
    run_job(run, job);
    return;
  }
  Vec weights[MOST_TAPS];
  for (int64_t i = 0; i < taps; i++) weights[i] = vec_splat(1 / (float)taps);
  job.weights = (const float *)weights;
  job.sliding = &(AcDepthwise){pool->channels, 1, pool->window};
  run_job(run, job);
}
