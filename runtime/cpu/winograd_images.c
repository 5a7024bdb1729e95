// Winograd's transforms of the input and of the output, a vector of channels at a time.
#include "runtime/cpu/points.h"
#include "runtime/cpu/winograd_block.h"

// Channels that go through both axes' transforms together.
enum { BATCH = 64 };

// A column of inputs, transformed downwards. Neighbouring patches share some, in a ring.
typedef float Column[AC_MOST_POINTS][BATCH];
enum { RING = AC_MOST_POINTS };

typedef struct {
  const WinogradBlock *block;
  int64_t first; // among all the input's channels
  int channels;
  Column *ring;
  unsigned start; // where the ring has the patch's first column
} Batch;

// A bit for each of a patch's points that does not lie in the padding.
static unsigned present_from(const Side *side, int64_t first_output) {
  unsigned present = 0;
  int64_t at = first_output - side->axis.pad;
  for (int i = 0; i < side->points; i++, at += side->axis.dilation)
    present |= (unsigned)((uint64_t)at < (uint64_t)side->axis.input) << i;
  return present;
}

// With no points, the rows are only copied.
INLINE void transform_down(int points, bool has_prologue, const Batch *batch, Corner at,
                           int first_column) {
  const WinogradJob *job = batch->block->job;
  const Side *down = &job->down, *across = &job->across;
  const unsigned rows = present_from(down, at.row), columns = present_from(across, at.column);
  const int count = points ? points : down->points, channels = batch->channels;
  const uintptr_t row_step = (uintptr_t)(down->axis.dilation * down->input) * sizeof(float);
  const int64_t step = across->axis.dilation * across->input, lead = 2 * step * across->outputs;
  const int64_t corner = at.image * job->how->conv.window.input.image +
                         (at.row - down->axis.pad) * down->input +
                         (at.column - across->axis.pad) * across->input + batch->first;
  for (int j = first_column; j < across->points; j++) {
    const unsigned present = columns >> j & 1 ? rows : 0;
    float *to = batch->ring[(batch->start + (unsigned)j) % RING][0];
    for (int c = 0; c < channels; c += AC_LANES) {
      uintptr_t from = (uintptr_t)job->x + (uintptr_t)(corner + j * step + c) * sizeof(float);
      VecPrologue prologue;
      if (has_prologue) prologue = prologue_at(&job->prologue, batch->first + c, channels - c);
      Vec pixels[AC_MOST_POINTS], results[AC_MOST_POINTS];
      EACH(i, AC_MOST_POINTS) {
        if (i == count) break;
        KEEP(from);
        pixels[i] = (Vec){0};
        if (__builtin_expect(present >> i & 1, 1)) {
          pixels[i] = vec_load_part((const float *)from, channels - c);
          if (has_prologue) pixels[i] = prologue_apply(&prologue, pixels[i]);
        }
        prefetch_at((const float *)from, lead);
        if (!points) vec_store(to + i * BATCH + c, pixels[i]);
        from += row_step;
      }
      if (points) inputs_to_points(points, pixels, results);
      EACH(i, points) vec_store(to + i * BATCH + c, results[i]);
    }
  }
}

INLINE void transform_across(int points, const Batch *batch, float *to) {
  const WinogradBlock *block = batch->block;
  const int64_t depth_stride = (int64_t)block->patches * DEPTH,
                point_stride = block->depths * depth_stride, row_stride = points * point_stride;
  const int rows = block->job->down.points, channels = batch->channels;
  const float *from[AC_MOST_POINTS];
  EACH(j, points) from[j] = batch->ring[(batch->start + (unsigned)j) % RING][0];
  for (int c = 0; c < channels; c += AC_LANES) {
    float *row = to + (unsigned)c / DEPTH * depth_stride + (unsigned)c % DEPTH;
    for (int64_t at = c; at < (int64_t)rows * BATCH; at += BATCH, row += row_stride) {
      Vec pixels[AC_MOST_POINTS], results[AC_MOST_POINTS];
      EACH(j, points) pixels[j] = vec_load(from[j] + at);
      inputs_to_points(points, pixels, results);
      EACH(j, points) vec_store(row + j * point_stride, results[j]);
    }
  }
}

#define WITH_POINTS(points, function, ...)                                                         \
  ((points) == 6   ? function(6, __VA_ARGS__)                                                      \
   : (points) == 4 ? function(4, __VA_ARGS__)                                                      \
                   : function(8, __VA_ARGS__))
#define WITH_POINTS_OR_NONE(side, function, ...)                                                   \
  ((side)->outputs == 1 ? function(0, __VA_ARGS__)                                                 \
                        : WITH_POINTS((side)->points, function, __VA_ARGS__))

static void gather_batch(Batch *batch, float *to) {
  const WinogradBlock *block = batch->block;
  const WinogradJob *job = block->job;
  const Side *across = &job->across;
  const bool has_prologue =
      job->prologue.scale || job->how->conv.input_activation.function != AC_IDENTITY;
  for (const Corner *at = block->corners; at < block->corners + block->patches; at++, to += DEPTH) {
    const bool follows = at > block->corners && at->image == at[-1].image &&
                         at->row == at[-1].row &&
                         at->column == at[-1].column + across->outputs * across->axis.dilation;
    const int shared = follows ? across->points - across->outputs : 0;
    batch->start += (unsigned)across->outputs;
    if (has_prologue)
      WITH_POINTS_OR_NONE(&job->down, transform_down, true, batch, *at, shared);
    else
      WITH_POINTS_OR_NONE(&job->down, transform_down, false, batch, *at, shared);
    WITH_POINTS(across->points, transform_across, batch, to);
  }
}

void ac_winograd_gather(const WinogradBlock *block) {
  _Alignas(64) Column ring[RING];
  const WinogradJob *job = block->job;
  const int64_t first = block->group * job->how->conv.channels + block->first_channel;
  for (int c = 0; c < block->channels; c += BATCH)
    gather_batch(&(Batch){block, first + c, (int)ac_min(BATCH, block->channels - c), ring},
                 block->inputs + (int64_t)c * block->patches);
}

// What one vector of a column of outputs is added to, and where it goes.
typedef struct {
  float *y;
  const float *addend; // or NULL
  int64_t y_step, addend_step;
  int rows, lanes;
  Vec bias, low, high;
} Destination;

INLINE void store_down(int points, const Side *down, const float *from, int64_t stride,
                       Destination to) {
  Vec sums[AC_MOST_POINTS];
  if (points) {
    Vec values[AC_MOST_POINTS];
    EACH(i, points) values[i] = vec_load(from + i * stride);
    interpolate(points, down->outputs, values, sums);
  } else {
    sums[0] = vec_load(from);
    for (int64_t i = 1; i < down->points; i++) sums[0] += vec_load(from + i * stride);
  }
  const int most = points ? points - 1 : 1;
  EACH(i, most) {
    Vec sum = sums[i] + to.bias;
    if (to.addend) sum += vec_load_part(to.addend + i * to.addend_step, to.lanes);
    vec_store_part(to.y + i * to.y_step, vec_clamp(sum, to.low, to.high), to.lanes);
    if (i + 1 == to.rows) break;
  }
}

static int outputs_within(const Side *side, int64_t first) {
  const int64_t left = side->axis.output - first;
  if (left >= side->outputs * side->axis.dilation) return side->outputs;
  return (int)ac_ceil_div(left, side->axis.dilation);
}

INLINE void scatter(int points, const WinogradBlock *block, Stripe stripe) {
  const WinogradJob *job = block->job;
  const AcConv *conv = &job->how->conv;
  const Side down = job->down, across = job->across;
  const bool starts = block->first_channel == 0,
             ends = block->first_channel + block->channels == conv->channels;
  const AcBounds bounds = ends ? ac_bounds_of(conv->activation) : AC_UNBOUNDED;
  const int64_t filter = block->group * conv->filters + stripe.first;
  const int64_t y_across = across.axis.dilation * across.output;
  const int64_t addend_across = starts ? across.axis.dilation * across.residual : y_across;
  Destination to = {.y_step = down.axis.dilation * down.output,
                    .addend_step = down.axis.dilation * (starts ? down.residual : down.output),
                    .low = vec_splat(bounds.low),
                    .high = vec_splat(bounds.high)};
  for (int patch = 0; patch < block->patches; patch++) {
    const Corner at = block->corners[patch];
    const int columns = outputs_within(&across, at.column);
    to.rows = outputs_within(&down, at.row);
    if (columns <= 0 || to.rows <= 0) continue;
    float *y = job->y + at.image * conv->window.output.image + at.row * down.output +
               at.column * across.output + filter;
    const float *addend = starts
                              ? ac_optional(job->residual, at.image * conv->window.residual.image +
                                                               at.row * down.residual +
                                                               at.column * across.residual + filter)
                              : y;
    const float *from = block->outputs + (int64_t)patch * across.outputs * STRIPE;
    for (int c = 0; c < stripe.count; c += AC_LANES) {
      to.lanes = stripe.count - c;
      to.bias = starts && job->bias ? vec_load_part(job->bias + filter + c, to.lanes) : (Vec){0};
      for (int64_t j = 0; j < columns; j++) {
        to.y = y + j * y_across + c;
        to.addend = ac_optional(addend, j * addend_across + c);
        store_down(points, &down, from + j * STRIPE + c,
                   (int64_t)block->patches * across.outputs * STRIPE, to);
      }
    }
  }
}

void ac_winograd_scatter(const WinogradBlock *block, Stripe stripe) {
  WITH_POINTS_OR_NONE(&block->job->down, scatter, block, stripe);
}
