#include "runtime/cpu/filters.h"

#include "runtime/cpu/threads.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

// A panel takes a few lines of each row of the weights, too few for the processor to see a stream.
enum { ROW_LEAD = 16 };
enum { WORTH_THREADS = 1 << 15 };  // floats to pack
enum { NEAR_FLOATS = 128 * 1024 }; // that stay in the second-level cache

static void copy_rows(float *to, int64_t width, const float *from, int64_t stride, int64_t rows,
                      int columns) {
  for (int64_t row = 0; row < rows; row++, to += width, from += stride)
    for (int column = 0; column < columns; column += AC_LANES) {
      prefetch_at(from, ROW_LEAD * stride + column);
      vec_store(to + column, vec_load_part(from + column, columns - column));
    }
}

static void pack_tap(float *to, int64_t width, const float *from, const AcFilters *filters,
                     int64_t channels, int columns) {
  if (filters->filter == 1) {
    copy_rows(to, width, from, filters->channel, channels, columns);
    return;
  }
  for (int64_t row = 0; columns % AC_LANES && row < channels; row++)
    vec_store(to + row * width + columns - columns % AC_LANES, (Vec){0});
  ac_copy_matrix(to, (AcStrides){width, 1}, from, (AcStrides){filters->channel, filters->filter},
                 channels, columns);
}

void ac_pack_filters(float *panel, int64_t width, const float *weights, const AcFilters *filters,
                     const AcWindow *window, int64_t channels, int columns) {
  for (int64_t tap = 0, taps = ac_window_taps(window); tap < taps; tap++)
    pack_tap(panel + tap * channels * width, width, weights + ac_filters_tap(filters, window, tap),
             filters, channels, columns);
}

// Some whole groups, or some filters of one, as a convolution of their own.
typedef struct {
  AcConv conv;
  const AcFilters *filters;
  const float *weights;
  float *packed;
} Part;

static void pack_panels(const void *argument, int64_t begin, int64_t end, int thread) {
  (void)thread;
  const Part *part = argument;
  const AcConv *conv = &part->conv;
  int64_t depth = ac_window_taps(&conv->window) * conv->channels;
  int64_t panels = ac_ceil_div(conv->filters, AC_PANEL);
  for (int64_t i = begin; i < end; i++) {
    int64_t group = i / panels, first = i % panels * AC_PANEL;
    int columns = (int)ac_min(AC_PANEL, conv->filters - first);
    ac_pack_filters(part->packed + (group * ac_round_up(conv->filters, AC_LANES) + first) * depth,
                    ac_round_up(columns, AC_LANES),
                    part->weights + group * part->filters->group + first * part->filters->filter,
                    part->filters, &conv->window, conv->channels, columns);
  }
}

void ac_conv_unpacked(AcRun *run, const AcUnpackedConv *conv, float *y, const float *x,
                      const float *weights, const float *bias, const float *residual,
                      const float *scale, const float *shift, void *workspace) {
  const AcConv *whole = &conv->conv;
  const AcWindow *w = &whole->window;
  int64_t group_panels = ac_ceil_div(whole->filters, AC_PANEL);
  int64_t groups = ac_max(1, conv->panels / group_panels);
  int64_t filters = ac_even_piece(group_panels, conv->panels) * AC_PANEL;
  Part part = {*whole, &conv->filters, .packed = workspace};
  for (int64_t group = 0; group < whole->groups; group += groups)
    for (int64_t first = 0; first < whole->filters; first += filters) {
      part.conv.groups = ac_min(groups, whole->groups - group);
      part.conv.filters = ac_min(filters, whole->filters - first);
      part.weights = weights + group * conv->filters.group + first * conv->filters.filter;
      int64_t panels = part.conv.groups * ac_ceil_div(part.conv.filters, AC_PANEL);
      int64_t floats = panels * AC_PANEL * ac_window_taps(w) * whole->channels;
      part.conv.weights_are_near = floats <= NEAR_FLOATS;
      ac_parallel_if(run, floats >= WORTH_THREADS, pack_panels, &part, panels);

      int64_t channel = group * whole->channels, filter = group * whole->filters + first;
      ac_conv(run, &part.conv, y + filter * w->output.channel, x + channel * w->input.channel,
              part.packed, ac_optional(bias, filter),
              ac_optional(residual, filter * w->residual.channel), ac_optional(scale, channel),
              ac_optional(shift, channel));
    }
}

void ac_depthwise_unpacked(AcRun *run, const AcUnpackedDepthwise *conv, float *y, const float *x,
                           const float *weights, const float *bias, const float *residual,
                           void *workspace) {
  const AcFilters *filters = &conv->filters;
  int64_t channels = conv->conv.channels, taps = ac_window_taps(&conv->conv.window);
  int size = conv->conv.group_size;
  for (int64_t tap = 0; tap < taps; tap++) {
    const float *from = weights + ac_filters_tap(filters, &conv->conv.window, tap);
    for (int64_t first = 0; first < channels; first += AC_LANES) {
      float *to = (float *)workspace + (first * taps + tap * AC_LANES) * size;
      if (size == 1 && filters->group == 1) {
        vec_store(to, vec_load_part(from + first, channels - first));
        continue;
      }
      for (int row = 0; row < size; row++)
        for (int64_t i = first; i < first + AC_LANES; i++)
          *to++ = i < channels ? from[i / size * filters->group + row * filters->channel +
                                      i % size * filters->filter]
                               : 0;
    }
  }
  ac_depthwise(run, &conv->conv, y, x, workspace, bias, residual);
}
