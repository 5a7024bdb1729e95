// Winograd's transform of the input. It takes DEPTH channels of a run of neighbouring patches:
// first down each of their columns, which they partly share, and then across each patch.
#include "runtime/cpu/points.h"
#include "runtime/cpu/winograd_block.h"

enum { RUN_COLUMNS = 62, DEPTH_VECTORS = DEPTH / AC_LANES };

typedef float Pixel[DEPTH];
typedef Pixel HalfwayRow[RUN_COLUMNS];

typedef struct {
  const WinogradJob *job;
  int patches, columns;
  int first_present, end_present;  // the columns that are not in the padding
  const float *rows[AC_MOST_ROWS]; // from the first of those on; one in the padding borrows another
  VecMask presence[AC_MOST_ROWS];
  bool has_all_rows;
} Run;

// How many pixels from `first` on, a dilation apart, come before `limit`.
static int count_before(int64_t limit, int64_t first, const Side *side, int most) {
  const int64_t dilation = side->axis.dilation;
  return (int)ac_clamp_i64(dilation == 1 ? limit - first : ac_ceil_div(limit - first, dilation), 0,
                           most);
}

static void find_run(const WinogradBlock *block, const Corner *at, Run *run) {
  const WinogradJob *job = run->job = block->job;
  const Side *down = &job->down, *across = &job->across;
  run->patches = 1;
  run->columns = across->points;
  for (const Corner *next = at + 1; next < block->corners + block->patches; next++) {
    if (next->image != at->image || next->row != at->row ||
        next->column != next[-1].column + across->outputs * across->axis.dilation ||
        run->columns + across->outputs > RUN_COLUMNS)
      break;
    run->patches++;
    run->columns += across->outputs;
  }
  const int64_t left = at->column - across->axis.pad, top = at->row - down->axis.pad;
  const int first_row = count_before(0, top, down, down->points),
            end_row = count_before(down->axis.input, top, down, down->points);
  run->has_all_rows = end_row - first_row == down->points;
  run->first_present = count_before(0, left, across, run->columns);
  run->end_present = first_row < end_row
                         ? count_before(across->axis.input, left, across, run->columns)
                         : run->first_present;
  for (int i = 0; i < down->points && run->first_present < run->end_present; i++) {
    const bool is_present = i >= first_row && i < end_row;
    run->presence[i] = (VecMask){0} - (int)is_present;
    run->rows[i] = job->x + at->image * job->how->conv.window.input.image +
                   (top + (is_present ? i : first_row) * down->axis.dilation) * down->input +
                   (left + run->first_present * across->axis.dilation) * across->input;
  }
}

static void clear_padding(const Run *run, HalfwayRow *halfway) {
  for (int j = 0; j < run->columns; j++) {
    if (j == run->first_present) j = run->end_present;
    for (int i = 0; j < run->columns && i < run->job->down.points; i++) {
      EACH(v, DEPTH_VECTORS) vec_store(halfway[i][j] + v * AC_LANES, (Vec){0});
    }
  }
}

typedef struct {
  int64_t first; // among all the input's channels
  int count;
  bool has_prologue;
} Channels;

// A simple run has all its rows, whole vectors and no prologue.
INLINE Vec load_pixel(bool is_simple, const float *from, int lanes, const VecPrologue *prologue,
                      VecMask presence) {
  if (is_simple) return vec_load(from);
  const Vec pixel = vec_load_part(from, lanes);
  return (Vec)((VecMask)(prologue ? prologue_apply(prologue, pixel) : pixel) & presence);
}

// With one point, a row is only copied.
INLINE void transform_down(int points, bool is_simple, const Run *run, int first_row,
                           Channels channels, HalfwayRow *halfway) {
  const int64_t step = run->job->across.axis.dilation * run->job->across.input;
  const float *rows[AC_MOST_ROWS];
  EACH(i, points) rows[i] = run->rows[first_row + i];
  for (int c = 0; c < channels.count; c += AC_LANES) {
    VecPrologue prologue = {0};
    if (!is_simple)
      prologue = prologue_at(&run->job->prologue, channels.first + c, channels.count - c);
    float *to = halfway[first_row][run->first_present] + c;
    int64_t at = channels.first + c;
    for (int left = run->end_present - run->first_present; left > 0;
         left--, at += step, to += DEPTH) {
      Vec pixels[AC_MOST_ROWS], results[AC_MOST_ROWS];
      KEEP(at);
      KEEP(to);
      EACH(i, points) {
        pixels[i] =
            load_pixel(is_simple, rows[i] + at, channels.count - c,
                       channels.has_prologue ? &prologue : NULL, run->presence[first_row + i]);
      }
      inputs_to_points(points, pixels, results);
      EACH(i, points) vec_store(to + i * RUN_COLUMNS * DEPTH, results[i]);
    }
  }
}

INLINE void transform_columns(bool is_simple, const Run *run, Channels channels,
                              HalfwayRow *halfway) {
  const Side *down = &run->job->down;
  if (down->outputs == 1)
    for (int i = 0; i < down->points; i++) transform_down(1, is_simple, run, i, channels, halfway);
  else if (down->points == 6)
    transform_down(6, is_simple, run, 0, channels, halfway);
  else
    transform_down(4, is_simple, run, 0, channels, halfway);
}

INLINE void transform_across(int points, const Run *run, int channels, HalfwayRow *halfway,
                             float *to, int64_t point_stride) {
  const int64_t step = (int64_t)run->job->across.outputs * DEPTH;
  const int rows = run->job->down.points, patches = run->patches;
  for (int i = 0; i < rows; i++, to += points * point_stride) {
    const float *from = halfway[i][0];
    for (float *patch = to; patch != to + patches * DEPTH; patch += DEPTH, from += step) {
      KEEP(from);
      EACH(v, DEPTH_VECTORS) {
        if (v * AC_LANES >= channels) break;
        Vec pixels[AC_MOST_POINTS], results[AC_MOST_POINTS];
        EACH(j, points) pixels[j] = vec_load(from + j * DEPTH + v * AC_LANES);
        inputs_to_points(points, pixels, results);
        EACH(j, points) vec_store(patch + j * point_stride + v * AC_LANES, results[j]);
      }
    }
  }
}

static void transform_run(const Run *run, Channels channels, HalfwayRow *halfway, float *to,
                          int64_t point_stride) {
  if (run->first_present < run->end_present) {
    if (run->has_all_rows && !channels.has_prologue && channels.count % AC_LANES == 0)
      transform_columns(true, run, channels, halfway);
    else
      transform_columns(false, run, channels, halfway);
  }
  switch (run->job->across.points) {
  case 4: transform_across(4, run, channels.count, halfway, to, point_stride); break;
  case 6: transform_across(6, run, channels.count, halfway, to, point_stride); break;
  case 8: transform_across(8, run, channels.count, halfway, to, point_stride); break;
  case 10: transform_across(10, run, channels.count, halfway, to, point_stride); break;
  default: transform_across(AC_MOST_POINTS, run, channels.count, halfway, to, point_stride);
  }
}

void ac_winograd_gather(const WinogradBlock *block) {
  _Alignas(64) HalfwayRow halfway[AC_MOST_ROWS];
  const AcConv *conv = &block->job->how->conv;
  const bool has_prologue =
      block->job->prologue.scale || conv->input_activation.function != AC_IDENTITY;
  const int64_t first = block->group * conv->channels + block->first_channel;
  const int64_t point_stride = (int64_t)block->depths * block->patches * DEPTH;
  Run run;
  for (int64_t patch = 0; patch < block->patches; patch += run.patches) {
    find_run(block, &block->corners[patch], &run);
    clear_padding(&run, halfway);
    for (int64_t c = 0; c < block->channels; c += DEPTH)
      transform_run(&run,
                    (Channels){first + c, (int)ac_min(DEPTH, block->channels - c), has_prologue},
                    halfway, block->inputs + c * block->patches + patch * DEPTH, point_stride);
  }
}
