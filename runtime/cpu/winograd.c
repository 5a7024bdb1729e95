// A block of patches is transformed into the workspace. For each panel of filters, one small matrix
// product for each point then gives the transformed outputs, which are transformed back. Both
// transforms go along one axis and then the other, a vector of channels at a time.
#include "runtime/cpu/winograd.h"

#include "runtime/cpu/points.h"
#include "runtime/cpu/tile.h"

enum { MOST_POINTS = 8, CHUNK = 64 };
_Static_assert(CHUNK >= AC_PANEL, "a panel of outputs is transformed at once");

// Between the two axes' transforms.
typedef float Halfway[MOST_POINTS][MOST_POINTS][CHUNK];

typedef struct {
  const AcWinograd *conv;
  float *y;
  const float *x, *weights, *bias, *residual;
  float *workspace;
  int height, width;    // of a patch's outputs
  int64_t down, across; // patches in an image
  int64_t points;
  int64_t input_stride, output_stride; // from one point to the next in the workspace
} Job;

typedef struct {
  int64_t image, y, x; // of its first output
} Patch;

static Patch patch_at(const Job *job, int64_t index) {
  int64_t row = index / job->across;
  return (Patch){row / job->down, row % job->down * job->height, index % job->across * job->width};
}

#define EACH_POINT(i) UNROLLED for (int i = 0; i < points; i++)
#define WITH_CONSTANT_POINTS(points, function, ...)                                                \
  ((points) == 6   ? function(6, __VA_ARGS__)                                                      \
   : (points) == 4 ? function(4, __VA_ARGS__)                                                      \
   : (points) == 8 ? function(8, __VA_ARGS__)                                                      \
                   : function(1, __VA_ARGS__))

// Nothing hides the wait for an image, so it asks for the next patch's inputs, `lead` further on.
INLINE void transform_inputs(int points, float *to, int64_t to_stride, const float *const *from,
                             int64_t channels, int64_t lead) {
  for (int64_t c = 0; c < channels; c += AC_LANES) {
    Vec inputs[MOST_POINTS], results[MOST_POINTS];
    if (lead && c % AC_LINE_FLOATS == 0) EACH_POINT(i) prefetch_at(from[i], c + lead);
    EACH_POINT(i) inputs[i] = vec_load_part(from[i] + c, channels - c);
    inputs_to_points(points, inputs, results);
    EACH_POINT(i) vec_store_part(to + i * to_stride + c, results[i], channels - c);
  }
}

INLINE void transform_outputs(int points, int outputs, float *to, int64_t to_stride,
                              const float *from, int64_t from_stride, int columns) {
  for (int c = 0; c < columns; c += AC_LANES) {
    Vec values[MOST_POINTS];
    EACH_POINT(i) values[i] = vec_load(from + i * from_stride + c);
    EACH_POINT(i) {
      if (i >= outputs) continue;
      Vec sum = points_to_output(points, values, i);
      vec_store(to + i * to_stride + c, i > 0 && i == outputs - 1 ? sum + values[points - 1] : sum);
    }
  }
}

static void gather_patch(const Job *job, Patch patch, float *to) {
  static const _Alignas(AC_CACHE_LINE) float zeros[CHUNK];
  const AcWinograd *conv = job->conv;
  const AcWindow *w = &conv->window;
  _Alignas(AC_CACHE_LINE) Halfway halfway;
  const float *from[MOST_POINTS];
  int64_t lead = job->width * w->input.x;
  for (int64_t channel = 0; channel < conv->channels; channel += CHUNK) {
    int64_t count = ac_min(CHUNK, conv->channels - channel);
    for (int i = 0; i < conv->y_points; i++) {
      int64_t y = patch.y + i - w->y.pad, left = patch.x - w->x.pad;
      int64_t row = patch.image * w->input.image + y * w->input.y + channel;
      int64_t end = y >= 0 && y < w->y.input ? w->x.input : 0;
      for (int64_t j = 0, x = left; j < conv->x_points; j++, x++)
        from[j] = x >= 0 && x < end ? job->x + (row + x * w->input.x) : zeros;
      WITH_CONSTANT_POINTS(conv->x_points, transform_inputs, halfway[i][0], CHUNK, from, count,
                           lead);
    }
    for (int j = 0; j < conv->x_points; j++) {
      for (int i = 0; i < MOST_POINTS; i++) from[i] = halfway[i][j];
      WITH_CONSTANT_POINTS(conv->y_points, transform_inputs, to + j * job->input_stride + channel,
                           conv->x_points * job->input_stride, from, count, 0);
    }
  }
}

// Finishes one row of a patch's outputs.
static void store_row(const Job *job, Patch at, float (*sums)[CHUNK], int64_t first, int columns) {
  const AcWindow *w = &job->conv->window;
  AcBounds bounds = ac_bounds_of(job->conv->activation);
  int64_t pixels = ac_min(job->width, w->x.output - at.x), stride = w->output.x;
  float *y = job->y + at.image * w->output.image + at.y * w->output.y + at.x * stride + first;
  const float *residual =
      ac_optional(job->residual, at.image * w->residual.image + at.y * w->residual.y +
                                     at.x * w->residual.x + first);
  for (int c = 0; c < columns; c += AC_LANES) {
    Vec bias = job->bias ? vec_load_part(job->bias + first + c, columns - c) : (Vec){0};
    for (int64_t i = 0; i < pixels; i++) {
      Vec sum = vec_load(sums[i] + c) + bias;
      prefetch_at(y, (i + job->width) * stride + c);
      if (residual) sum += vec_load_part(residual + i * w->residual.x + c, columns - c);
      sum = vec_clamp(sum, vec_splat(bounds.low), vec_splat(bounds.high));
      vec_store_part(y + i * stride + c, sum, columns - c);
    }
  }
  if (!ac_is_only_bounds(job->conv->activation))
    ac_activate(job->conv->activation, y, stride, pixels, columns);
}

static void scatter_patch(const Job *job, Patch patch, const float *from, int64_t first,
                          int columns) {
  const AcWinograd *conv = job->conv;
  _Alignas(AC_CACHE_LINE) Halfway halfway;
  _Alignas(AC_CACHE_LINE) float sums[MOST_POINTS][CHUNK];
  for (int j = 0; j < conv->x_points; j++)
    WITH_CONSTANT_POINTS(conv->y_points, transform_outputs, job->height, halfway[0][j],
                         (int64_t)MOST_POINTS * CHUNK, from + j * job->output_stride,
                         conv->x_points * job->output_stride, columns);
  for (int i = 0; i < job->height && patch.y < conv->window.y.output; i++, patch.y++) {
    WITH_CONSTANT_POINTS(conv->x_points, transform_outputs, job->width, sums[0], CHUNK,
                         halfway[i][0], CHUNK, columns);
    store_row(job, patch, sums, first, columns);
  }
}

// Each point's tiles fetch the next point's weights between them.
static void multiply_points(const Job *job, float *outputs, const float *inputs, int64_t patches,
                            int64_t first, int width) {
  int64_t channels = job->conv->channels, tiles = ac_ceil_div(patches, AC_TILE_ROWS);
  AcTile tile = {.segments = &(AcSegment){.depth = channels},
                 .segment_count = 1,
                 .columns = width,
                 .a_strides = {channels, 1},
                 .b = job->weights + first * job->points * channels,
                 .b_stride = width,
                 .c_stride = width,
                 .bounds = AC_UNBOUNDED,
                 .prefetch_step = ac_prefetch_step(width, tiles)};
  for (int64_t point = 0; point < job->points; point++, tile.b += channels * width) {
    tile.prefetch = (uintptr_t)(tile.b + channels * width);
    for (int64_t row = 0, rows; row < patches; row += rows) {
      rows = ac_tile_height(patches - row);
      tile.a = inputs + point * job->input_stride + row * channels;
      tile.c = outputs + point * job->output_stride + row * width;
      ac_tile(&tile, (int)rows);
      tile.prefetch += (uintptr_t)(channels * tile.prefetch_step);
    }
  }
}

static void convolve_share(const void *argument, AcShare share) {
  const Job *job = argument;
  const AcWinograd *conv = job->conv;
  float *outputs =
      job->workspace + share.thread * job->points * (job->input_stride + job->output_stride);
  float *inputs = outputs + job->points * job->output_stride;
  for (int64_t line = share.first_line, patches; line < share.end_line; line += patches) {
    patches = ac_tile_block(share.end_line - line, conv->block);
    for (int64_t i = 0; i < patches; i++)
      gather_patch(job, patch_at(job, line + i), inputs + i * conv->channels);
    for (int64_t first = share.first_unit * AC_PANEL; first < share.end_unit * AC_PANEL;
         first += AC_PANEL) {
      int columns = (int)ac_min(AC_PANEL, conv->filters - first),
          width = (int)ac_round_up(columns, AC_LANES);
      multiply_points(job, outputs, inputs, patches, first, width);
      for (int64_t i = 0; i < patches; i++)
        scatter_patch(job, patch_at(job, line + i), outputs + i * width, first, columns);
    }
  }
}

void ac_winograd(AcRun *run, const AcWinograd *conv, float *y, const float *x, const float *weights,
                 const float *bias, const float *residual, void *workspace) {
  const AcWindow *w = &conv->window;
  // The extra vectors keep the points out of each other's cache sets.
  Job job = {conv,
             y,
             x,
             weights,
             bias,
             residual,
             workspace,
             .height = conv->y_points - (int)w->y.taps + 1,
             .width = conv->x_points - (int)w->x.taps + 1,
             .points = (int64_t)conv->y_points * conv->x_points,
             .input_stride = conv->block * conv->channels + AC_LANES,
             .output_stride = conv->block * AC_PANEL + AC_LANES};
  job.down = ac_ceil_div(w->y.output, job.height);
  job.across = ac_ceil_div(w->x.output, job.width);
  double patch = (double)(job.points * conv->channels),
         panel = patch * (double)ac_min(AC_PANEL, conv->filters);
  AcGrid grid = {w->images * job.down * job.across,
                 ac_ceil_div(conv->filters, AC_PANEL),
                 .cell_cost = panel,
                 .line_cost = patch * AC_READ_COST,
                 .unit_cost = panel * AC_READ_COST,
                 .least_lines = conv->block,
                 .most_threads = conv->threads};
  ac_share_grid(run, grid, convolve_share, &job);
}
