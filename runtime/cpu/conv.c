// A convolution is a matrix product whose rows are the strips of its window.
#include "runtime/cpu/conv.h"

#include "runtime/cpu/shallow.h"

typedef struct {
  const AcWindow *window;
  AcProduct product;
} Job;

static void add_strip(void *block, const AcStrip *strip) { ac_block_add(block, strip); }

static void convolve_share(const void *argument, AcShare share) {
  const Job *job = argument;
  int64_t pixels = (share.end_line - share.first_line) * ac_window_line_pixels(job->window);
#ifdef AC_HAS_SHALLOW
  if (ac_is_shallow(&job->product, pixels)) {
    ac_convolve_shallow(&job->product, job->window, share);
    return;
  }
#endif
  AcBlock block;
  ac_block_begin(&block, &job->product, share.first_unit, share.end_unit, pixels);
  ac_window_walk(job->window, share.first_line, share.end_line, add_strip, &block);
  ac_block_flush(&block);
}

// `operands` has the product's addresses, and this fills in the rest.
static void convolve(AcRun *run, const AcConv *conv, AcProduct operands) {
  const AcWindow *window = &conv->window;
  Job job = {window, operands};
  AcProduct *p = &job.product;
  p->groups = conv->groups;
  p->taps = ac_window_taps(window);
  p->channels = p->group_channels = conv->channels;
  p->columns = conv->filters;
  p->input_step = window->input.channel;
  p->output_step = window->output.channel;
  p->residual_step = window->residual.channel;
  p->packed = !p->narrow;
  p->is_repeated = conv->weights_are_near;
  p->fetches_input = conv->weights_are_near && window->input.channel == 1;
  p->input_activation = conv->input_activation;
  p->activation = conv->activation;
  AcGrid grid = ac_product_grid(p, ac_window_lines(window), ac_window_line_pixels(window));
  ac_share_grid(run, grid, convolve_share, &job);
}

void ac_conv(AcRun *run, const AcConv *conv, float *y, const float *x, const float *weights,
             const float *bias, const float *residual, const float *scale, const float *shift) {
  convolve(run, conv,
           (AcProduct){.input = x,
                       .weights = weights,
                       .bias = bias,
                       .residual = residual,
                       .scale = scale,
                       .shift = shift,
                       .output = y});
}

void ac_narrow_conv(AcRun *run, const AcConv *conv, float *y, const float *x,
                    const AcNarrowWeights *weights, const float *bias, const float *residual) {
  convolve(
      run, conv,
      (AcProduct){.input = x, .narrow = weights, .bias = bias, .residual = residual, .output = y});
}
