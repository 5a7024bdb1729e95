// Both kernels transform a block of patches, and then take one small matrix product for each point
// and each span of channels and of filters.
#include "runtime/cpu/winograd_training.h"

#include "runtime/cpu/patches.h"
#include "runtime/cpu/tile.h"

// The matrices of consecutive points. A's next one is often in a far cache, so the tiles ask for
// it.
typedef struct {
  Sheet a, b, c;
  AcStrides a_strides;
  int64_t rows, depth, columns;
  bool adds; // to what C holds
} Products;

static void multiply_points(Products p, int points) {
  AcTile tile = {.segments = &(AcSegment){.depth = p.depth},
                 .segment_count = 1,
                 .a_strides = p.a_strides,
                 .b_stride = p.b.row_stride,
                 .addend_stride = p.c.row_stride,
                 .c_stride = p.c.row_stride,
                 .bounds = AC_UNBOUNDED};
  bool sums_patches = p.a_strides.row == 1;
  tile.prefetch_step = sums_patches ? p.a.row_stride * (int64_t)sizeof(float)
                                    : AC_TILE_ROWS * (int64_t)sizeof(float);
  for (int point = 0; point < points; point++)
    for (int64_t column = 0; column < p.columns; column += AC_PANEL) {
      tile.columns = (int)ac_min(AC_PANEL, p.columns - column);
      tile.b = p.b.data + point * p.b.point_stride + column;
      for (int64_t row = 0, rows; row < p.rows; row += rows) {
        rows = ac_tile_height_for(p.rows - row, tile.columns);
        tile.a = p.a.data + point * p.a.point_stride + row * p.a_strides.row;
        tile.c = p.c.data + point * p.c.point_stride + row * p.c.row_stride + column;
        tile.addend = p.adds ? tile.c : NULL;
        tile.prefetch = (uintptr_t)tile.a + (uintptr_t)p.a.point_stride * sizeof(float);
        ac_tile(&tile, (int)rows);
      }
    }
}

static Sheet from_point(Sheet sheet, int64_t point) {
  sheet.data += point * sheet.point_stride;
  return sheet;
}

// The convolution

typedef struct {
  const AcUnpackedWinograd *how;
  const float *x, *weights;
  Prologue prologue;
  Results results;
  float *workspace;
} Convolution;

typedef struct {
  const Convolution *job;
  Sheet outputs, inputs, weights;
  float *panel;
  bool has_weights; // all of them, from an earlier block
} Worker;

static Worker worker_of(const Convolution *job, int thread) {
  const AcUnpackedWinograd *how = job->how;
  int64_t channels = how->conv.channels, filters = how->conv.filters;
  int64_t depth = ac_min(channels, AC_SPAN);
  Worker w = {job, sheet_at(job->workspace + thread * how->thread_floats, how->block, filters)};
  w.inputs = sheet_at(sheet_after(w.outputs, 1).data, how->block, channels);
  w.panel = sheet_after(w.inputs, ac_ceil_div(channels, AC_SPAN)).data;
  w.weights = sheet_at(w.panel + ALL_TAPS * depth * w.outputs.row_stride, depth, filters);
  return w;
}

static void add_span(const Worker *w, int64_t patches, Channels channels, Channels filters) {
  const AcUnpackedWinograd *how = w->job->how;
  int64_t span = channels.first / AC_SPAN, spans = ac_ceil_div(how->conv.channels, AC_SPAN);
  Sheet inputs = sheet_after(w->inputs, span);
  Products p = {.a_strides = {inputs.row_stride, 1},
                .rows = patches,
                .depth = channels.end - channels.first,
                .columns = filters.end - filters.first,
                .adds = span > 0};
  if (!w->has_weights)
    ac_pack_filters(w->panel, w->weights.row_stride,
                    w->job->weights + channels.first * how->filters.channel +
                        filters.first * how->filters.filter,
                    &how->filters, &how->conv.window, p.depth, (int)p.columns);
  for (int row = 0; row < PATCH_POINTS; row++) {
    int point = row * PATCH_POINTS;
    p.a = from_point(inputs, point);
    p.b = how->holds_weights
              ? from_point(sheet_after(w->weights, filters.first / AC_SPAN * spans + span), point)
              : w->weights;
    p.c = from_point(w->outputs, point);
    if (!w->has_weights) ac_transform_filters(row, w->panel, p.depth, p.columns, p.b);
    multiply_points(p, PATCH_POINTS);
  }
}

static void convolve_share(const void *argument, AcShare share) {
  const Convolution *job = argument;
  const AcConv *conv = &job->how->conv;
  Worker worker = worker_of(job, share.thread);
  Patches patches = {&conv->window, share.first_line};
  for (; patches.first < share.end_line; patches.first += patches.count) {
    patches.count = ac_tile_block(share.end_line - patches.first, job->how->block);
    ac_transform_inputs(patches, (Channels){0, conv->channels}, job->x, &job->prologue,
                        worker.inputs);
    for (int64_t span = share.first_unit; span < share.end_unit; span++) {
      Channels filters = span_from(span * AC_SPAN, conv->filters);
      for (int64_t channel = 0; channel < conv->channels; channel += AC_SPAN)
        add_span(&worker, patches.count, span_from(channel, conv->channels), filters);
      ac_transform_results(patches, filters, worker.outputs, &job->results);
    }
    worker.has_weights = job->how->holds_weights;
  }
}

void ac_winograd_unpacked(AcRun *run, const AcUnpackedWinograd *conv, float *y, const float *x,
                          const float *weights, const float *bias, const float *residual,
                          const float *scale, const float *shift, void *workspace) {
  const AcConv *c = &conv->conv;
  Convolution job = {conv,
                     x,
                     weights,
                     {scale, shift, ac_bounds_of(c->input_activation)},
                     {y, bias, residual, c->activation},
                     workspace};
  double patch = (double)(ALL_POINTS * c->channels),
         span = patch * (double)ac_min(AC_SPAN, c->filters);
  AcGrid grid = {patches_in(&c->window),
                 ac_ceil_div(c->filters, AC_SPAN),
                 .cell_cost = span,
                 .line_cost = patch * AC_READ_COST,
                 .unit_cost = span * AC_READ_COST,
                 .most_threads = conv->threads};
  ac_share_grid(run, grid, convolve_share, &job);
}

// The weights' gradient

typedef struct {
  const AcWinogradGradient *how;
  AcGradientOperands at;
  Prologue prologue;
  float *workspace;
} Gradient;

static TapSums tap_sums(const Gradient *job, bool is_first, int64_t channel, int64_t filter) {
  const AcWeightGradient *g = &job->how->gradient;
  const AcFilters *added = is_first ? &g->addend : &g->dw;
  TapSums sums = {.dw_stride = g->dw.channel, .addend_stride = added->channel};
  for (int tap = 0; tap < ALL_TAPS; tap++) {
    sums.dw[tap] =
        job->at.dw + ac_filters_tap(&g->dw, &g->window, tap) + channel * g->dw.channel + filter;
    sums.addends[tap] =
        ac_optional(is_first ? job->at.addend : job->at.dw,
                    ac_filters_tap(added, &g->window, tap) + channel * added->channel + filter);
  }
  return sums;
}

static void add_patches(const Gradient *job, Patches patches, Channels channels, AcShare share) {
  const AcWinogradGradient *how = job->how;
  const AcWeightGradient *g = &how->gradient;
  Products p = {.depth = patches.count};
  p.c = sheet_at(job->workspace + share.thread * how->thread_floats, AC_GRADIENT_CHANNELS,
                 g->filters);
  p.b = sheet_at(sheet_after(p.c, 1).data, how->block, g->filters);
  Sheet inputs = sheet_at(sheet_after(p.b, 1).data, how->block, g->channels);
  p.a_strides = (AcStrides){1, inputs.row_stride};
  ac_transform_inputs(patches, channels, job->at.x, &job->prologue, inputs);
  for (int64_t span = share.first_unit; span < share.end_unit; span++) {
    Channels filters = span_from(span * AC_SPAN, g->filters);
    p.columns = filters.end - filters.first;
    ac_transform_gradients(patches, filters, job->at.dy, p.b);
    for (int64_t c = 0; c < channels.end - channels.first; c += AC_GRADIENT_CHANNELS) {
      p.a = sheet_after(inputs, c / AC_SPAN);
      p.a.data += c % AC_SPAN;
      p.rows = ac_min(AC_GRADIENT_CHANNELS, channels.end - channels.first - c);
      multiply_points(p, ALL_POINTS);
      TapSums sums = tap_sums(job, patches.first == 0, channels.first + c, filters.first);
      ac_transform_to_taps(p.c, p.rows, p.columns, &sums);
    }
  }
}

// Its lines are vectors of channels, and its units are spans of filters.
static void differentiate_share(const void *argument, AcShare share) {
  const Gradient *job = argument;
  Patches patches = {&job->how->gradient.window};
  int64_t total = patches_in(patches.window), block = ac_even_piece(total, AC_GRADIENT_PATCHES);
  int64_t end = share.end_line * AC_LANES, held = (int64_t)job->how->spans * AC_SPAN;
  for (; patches.first < total; patches.first += block) {
    patches.count = ac_min(block, total - patches.first);
    for (int64_t first = share.first_line * AC_LANES; first < end; first += held)
      add_patches(job, patches, (Channels){first, ac_min(first + held, end)}, share);
  }
}

void ac_winograd_gradient(AcRun *run, const AcWinogradGradient *gradient,
                          AcGradientOperands operands, void *workspace) {
  const AcWeightGradient *g = &gradient->gradient;
  if (patches_in(&g->window) == 0) {
    ac_start_gradient(g, operands, 0, 1);
    return;
  }
  Gradient job = {gradient,
                  operands,
                  {operands.scale, operands.shift, ac_bounds_of(g->input_activation)},
                  workspace};
  double points = (double)(ALL_POINTS * patches_in(&g->window)),
         width = (double)ac_min(AC_SPAN, g->filters);
  AcGrid grid = {g->channels / AC_LANES,
                 ac_ceil_div(g->filters, AC_SPAN),
                 .cell_cost = points * AC_LANES * width,
                 .line_cost = points * AC_LANES * AC_READ_COST,
                 .unit_cost = points * width * AC_READ_COST,
                 .most_threads = g->threads};
  ac_share_grid(run, grid, differentiate_share, &job);
}
