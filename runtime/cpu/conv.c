// A convolution is a matrix product whose rows are the strips of its window.
#include "runtime/cpu/conv.h"

#include "runtime/cpu/product.h"

typedef struct {
  const AcWindow *window;
  AcProduct product;
} Job;

static void add_strip(void *block, const AcStrip *strip) { ac_block_add(block, strip); }

static void convolve_share(const void *argument, AcShare share) {
  const Job *job = argument;
  int64_t pixels = (share.end_line - share.first_line) * ac_window_line_pixels(job->window);
  AcBlock block;
  ac_block_begin(&block, &job->product, share.first_unit, share.end_unit, pixels);
  ac_window_walk(job->window, share.first_line, share.end_line, add_strip, &block);
  ac_block_flush(&block);
}

void ac_conv(AcRun *run, const AcConv *conv, float *y, const float *x, const float *weights,
             const float *bias, const float *residual, const float *scale, const float *shift) {
  const AcWindow *window = &conv->window;
  Job job = {window,
             {.groups = conv->groups,
              .taps = ac_window_taps(window),
              .channels = conv->channels,
              .columns = conv->filters,
              .group_channels = conv->channels,
              .input = x,
              .weights = weights,
              .bias = bias,
              .residual = residual,
              .scale = scale,
              .shift = shift,
              .output = y,
              .input_step = window->input.channel,
              .output_step = window->output.channel,
              .residual_step = window->residual.channel,
              .packed = true,
              .is_repeated = conv->weights_are_near,
              .fetches_input = conv->weights_are_near && window->input.channel == 1,
              .input_activation = conv->input_activation,
              .activation = conv->activation}};
  AcGrid grid =
      ac_product_grid(&job.product, ac_window_lines(job.window), ac_window_line_pixels(window));
  ac_share_grid(run, grid, convolve_share, &job);
}
