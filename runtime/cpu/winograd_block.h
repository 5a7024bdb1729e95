// A block of patches on its way through Winograd's convolution.
#ifndef ARENAC_RUNTIME_CPU_WINOGRAD_BLOCK_H
#define ARENAC_RUNTIME_CPU_WINOGRAD_BLOCK_H

#include "runtime/cpu/prologue.h"
#include "runtime/cpu/winograd.h"

enum { STRIPE = AC_STRIPE_VECTORS * AC_LANES, DEPTH = AC_POINT_DEPTH };

#define EACH(i, count) UNROLLED for (int i = 0; i < (count); i++)

// One axis of the patches. Under a dilation, a patch's pixels are that far apart.
typedef struct {
  AcAxis axis;
  int points, outputs;
  int64_t in_phase, patches;               // along the axis: of one phase of the dilation, and all
  int64_t input, output, residual, weight; // strides; the last counts taps
} Side;

typedef struct {
  const AcWinograd *how;
  Side down, across;
  int lanes; // side by side, so that a thread gets the pixels that it had in the step before
  float *y;
  const float *x, *bias, *residual;
  const char *weights;
  const float *scales; // of codes, like the next; a group has whole vectors of both
  const uint8_t *zeros;
  Prologue prologue;
  float *workspace;
} WinogradJob;

typedef struct {
  int64_t image, row, column; // of its first output
  int64_t output, residual;   // the same, as offsets
  int rows, columns;          // of outputs that exist
} Corner;

typedef struct {
  const WinogradJob *job;
  int patches;
  Corner corners[AC_MOST_PATCHES];
  int64_t group, first_channel; // the latter within the group
  int channels, depths;         // of the present chunk, and how many of DEPTH that takes
  float *inputs;                // [down.points, across.points, depths, patches, DEPTH]
  float *outputs;               // [down.points, patches, across.outputs, STRIPE]
} WinogradBlock;

// Some filters of the block's group.
typedef struct {
  int64_t first;
  int count;
} Stripe;

// Fills the block's inputs.
void ac_winograd_gather(const WinogradBlock *block);
// Fills its outputs, and meanwhile asks for the weights at `ahead`.
void ac_winograd_multiply(const WinogradBlock *block, Stripe stripe, const char *ahead);
// Adds those to y, or to the bias and the residual for the first chunk. The last one bounds them.
void ac_winograd_scatter(const WinogradBlock *block, Stripe stripe);

static inline int64_t weight_bytes(const AcWinograd *how) {
  if (how->weight_type == ARENAC_UINT8) return 1;
  return how->weight_type == ARENAC_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
}

// Of the panel that holds a filter.
static inline int64_t panel_width(const AcConv *conv, int64_t filter) {
  return ac_min(AC_PANEL, (conv->filters - (filter & -AC_PANEL) + AC_LANES - 1) & -AC_LANES);
}

// Under the first tap. Four channels of codes share a word.
static inline const char *weights_at(const WinogradJob *job, int64_t group, int64_t channel,
                                     int64_t filter) {
  const AcConv *conv = &job->how->conv;
  const int64_t depth = job->down.axis.taps * job->across.axis.taps * conv->channels;
  const int64_t before =
      group * ((conv->filters + AC_LANES - 1) & -AC_LANES) + (filter & -AC_PANEL);
  const int64_t column = filter % AC_PANEL * (job->how->weight_type == ARENAC_UINT8 ? 4 : 1);
  return job->weights +
         (before * depth + channel * panel_width(conv, filter) + column) * weight_bytes(job->how);
}

#endif
