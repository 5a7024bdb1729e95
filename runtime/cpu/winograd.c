// The loops of Winograd's convolution, from the outside in:
//
//   a block of patches
//   a chunk of channels    the patches' inputs are transformed into the workspace
//   a stripe of filters    its products are transformed back, and added to the output
//
// So the workspace does not grow with the channels or the filters, and a block reads each weight
// once.
#include "runtime/cpu/threads.h"
#include "runtime/cpu/winograd_block.h"

static Side side_of(AcAxis axis, int points, int64_t input, int64_t output, int64_t residual,
                    int64_t weight) {
  if (!axis.taps) axis = (AcAxis){1, 1, 1, .stride = 1, .dilation = 1, .spread = 1};
  const int outputs = points - (int)axis.taps + 1;
  const int64_t in_phase = ac_ceil_div(axis.output, axis.dilation * outputs);
  return (Side){axis,  points, outputs,  in_phase, in_phase * ac_min(axis.dilation, axis.output),
                input, output, residual, weight};
}

static int64_t first_output(const Side *side, int64_t patch) {
  if (side->axis.dilation == 1) return patch * side->outputs;
  return patch / side->in_phase + patch % side->in_phase * side->outputs * side->axis.dilation;
}

static int outputs_within(const Side *side, int64_t first) {
  const int64_t left = side->axis.output - first, dilation = side->axis.dilation;
  return (int)ac_min(side->outputs, dilation == 1 ? left : ac_ceil_div(left, dilation));
}

static Corner corner_at(const WinogradJob *job, int64_t image, int64_t row, int64_t column) {
  const AcWindow *w = &job->how->conv.window;
  const Side *down = &job->down, *across = &job->across;
  return (Corner){image,
                  row,
                  column,
                  image * w->output.image + row * down->output + column * across->output,
                  image * w->residual.image + row * down->residual + column * across->residual,
                  outputs_within(down, row),
                  outputs_within(across, column)};
}

// Patches are numbered through one lane after another, and row-major within it.
static void find_corners(WinogradBlock *block, int64_t first) {
  const WinogradJob *job = block->job;
  const Side *down = &job->down, *across = &job->across;
  const int64_t rows = job->how->conv.window.images * down->patches;
  Corner *at = block->corners, *end = at + block->patches;
  for (int64_t lane = 0, left = 0, right; at < end; lane++, left = right) {
    right = across->patches * (lane + 1) / job->lanes;
    const int64_t skipped = ac_max(0, first - left * rows);
    int64_t column = left + skipped % (right - left);
    for (int64_t row = skipped / (right - left); row < rows && at < end; row++, column = left) {
      const int64_t image = row / down->patches, top = first_output(down, row % down->patches);
      for (; column < right && at < end; column++)
        *at++ = corner_at(job, image, top, first_output(across, column));
    }
  }
}

static void activate_block(const WinogradBlock *block, int64_t begin, int64_t end) {
  const WinogradJob *job = block->job;
  const AcConv *conv = &job->how->conv;
  const Side *down = &job->down, *across = &job->across;
  for (const Corner *at = block->corners; at < block->corners + block->patches; at++) {
    float *y = job->y + at->output + block->group * conv->filters + begin;
    for (int64_t row = 0; row < at->rows; row++)
      ac_activate(conv->activation, y + row * down->axis.dilation * down->output,
                  across->axis.dilation * across->output, at->columns, end - begin);
  }
}

// For some filters of the block's group.
static void convolve_block(WinogradBlock *block, int64_t begin, int64_t end) {
  const AcWinograd *how = block->job->how;
  for (int64_t channel = 0; channel < how->conv.channels; channel += how->chunk) {
    block->first_channel = channel;
    block->channels = (int)ac_min(how->chunk, how->conv.channels - channel);
    block->depths = (block->channels + DEPTH - 1) / DEPTH;
    ac_winograd_gather(block);
    for (int64_t first = begin; first < end; first += STRIPE) {
      const Stripe stripe = {first, (int)ac_min(STRIPE, end - first)};
      const int64_t next_channel =
          channel + how->chunk < how->conv.channels ? channel + how->chunk : 0;
      ac_winograd_multiply(block, stripe,
                           first + STRIPE < end
                               ? weights_at(block->job, block->group, channel, first + STRIPE)
                               : weights_at(block->job, block->group, next_channel, begin));
      ac_winograd_scatter(block, stripe);
    }
  }
  if (!ac_is_only_bounds(how->conv.activation)) activate_block(block, begin, end);
}

// Its lines are patches, and its units are stripes through all the groups.
static void convolve_share(const void *argument, AcShare share) {
  const WinogradJob *job = argument;
  const AcWinograd *how = job->how;
  const int64_t stripes = ac_ceil_div(how->conv.filters, STRIPE);
  const int64_t floats =
      how->block * ac_winograd_floats(AC_LANES, job->down.points, job->across.points,
                                      job->across.outputs, how->chunk);
  WinogradBlock block;
  block.job = job;
  block.outputs = job->workspace + share.thread * floats;
  block.inputs =
      block.outputs + (int64_t)how->block * job->across.outputs * job->down.points * STRIPE;
  for (int64_t first = share.first_line; first < share.end_line; first += block.patches) {
    block.patches = (int)ac_even_piece(share.end_line - first, how->block);
    find_corners(&block, first);
    for (block.group = share.first_unit / stripes; block.group * stripes < share.end_unit;
         block.group++)
      convolve_block(&block, ac_max(0, share.first_unit - block.group * stripes) * STRIPE,
                     ac_min(how->conv.filters, (share.end_unit - block.group * stripes) * STRIPE));
  }
}

// `job` has the operands, and this fills in the rest.
static void convolve(AcRun *run, WinogradJob job) {
  const AcWinograd *how = job.how;
  enum { TRANSFORM_COST = 4 }; // of a point, in multiply-adds
  const AcConv *conv = &how->conv;
  const AcWindow *w = &conv->window;
  const Side along_y = side_of(w->y, how->y_points, w->input.y, w->output.y, w->residual.y,
                               ac_max(1, w->x.taps)),
             along_x = side_of(w->x, how->x_points, w->input.x, w->output.x, w->residual.x, 1);
  const bool is_turned = along_x.outputs == 1;
  const int threads = (int)ac_min(how->threads, ac_thread_count(run));
  job.down = is_turned ? along_x : along_y;
  job.across = is_turned ? along_y : along_x;
  const bool has_lanes =
      ac_window_lines_are_columns(w) != is_turned && job.across.patches >= 2 * threads;
  job.lanes = has_lanes ? threads : 1;
  job.prologue.bounds = ac_bounds_of(conv->input_activation);
  const double patch = (double)(how->y_points * how->x_points * conv->channels),
               stripe = patch * (double)ac_min(STRIPE, ac_round_up(conv->filters, AC_LANES));
  const AcGrid grid = {w->images * along_y.patches * along_x.patches,
                       conv->groups * ac_ceil_div(conv->filters, STRIPE),
                       .cell_cost = stripe,
                       .line_cost = patch * 2 * TRANSFORM_COST,
                       .unit_cost = stripe * TRANSFORM_COST,
                       .least_lines = 2 * (int64_t)how->block,
                       .most_threads = how->threads};
  ac_share_grid(run, grid, convolve_share, &job);
}

void ac_winograd(AcRun *run, const AcWinograd *conv, float *y, const float *x, const void *weights,
                 const float *bias, const float *residual, const float *scale, const float *shift,
                 void *workspace) {
  convolve(run,
           (WinogradJob){conv, .y = y, .x = x, .bias = bias, .residual = residual,
                         .weights = weights, .prologue = {scale, shift}, .workspace = workspace});
}

void ac_winograd_on_codes(AcRun *run, const AcWinograd *conv, float *y, const float *x,
                          const void *codes, const float *bias, const float *residual,
                          const float *scales, const void *zeros, void *workspace) {
  convolve(run,
           (WinogradJob){conv, .y = y, .x = x, .bias = bias, .residual = residual, .weights = codes,
                         .scales = scales, .zeros = zeros, .workspace = workspace});
}
