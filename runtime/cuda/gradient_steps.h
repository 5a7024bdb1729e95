// The tuned steps that only training has, called like those of steps.h. They take float32.
#ifndef ARENAC_RUNTIME_CUDA_GRADIENT_STEPS_H
#define ARENAC_RUNTIME_CUDA_GRADIENT_STEPS_H

#include "runtime/cuda/sharing.h"
#include "runtime/cuda/steps.h"

#ifdef __cplusplus
extern "C" {
#endif

// Sums over all the pixels of a batch. Few results have many terms, so the pixels are cut into
// parts, whose sums a second launch adds in a fixed order. More pixels never want fewer parts.

enum { AC_CUDA_CHANNELS_A_JOB = 4, AC_CUDA_TAPS_A_JOB = 9 };
enum { AC_CUDA_CHANNEL_SUM_BYTES = 2 * AC_CUDA_CHANNELS_A_JOB * sizeof(double) };
enum { AC_CUDA_TAP_SUM_BYTES = AC_CUDA_TAPS_A_JOB * AC_CUDA_CHANNELS_A_JOB * sizeof(float) };

// Neighbouring jobs are neighbouring channels, so a warp takes several, and a team the rest of a
// block.
static inline int ac_cuda_pixel_team_size(int64_t jobs) {
  return AC_CUDA_TEAM_BLOCK / ac_cuda_power_for(jobs, AC_WARP);
}

static inline int64_t ac_cuda_wanted_pixel_parts(int64_t jobs, int64_t pixels) {
  enum { BLOCKS = 3 * AC_CUDA_BUSY_BLOCKS, FEWEST_TERMS = 8 };
  const int64_t size = ac_cuda_pixel_team_size(jobs);
  return ac_cuda_least(BLOCKS / ac_cuda_pieces(jobs, AC_CUDA_TEAM_BLOCK / size),
                       pixels / (size * FEWEST_TERMS));
}

static inline AcCudaTeams ac_cuda_pixel_teams(int64_t jobs, int64_t pixels) {
  const int size = ac_cuda_pixel_team_size(jobs);
  AcCudaTeams teams = {jobs, pixels, false, size,
                       ac_cuda_parts(pixels, ac_cuda_wanted_pixel_parts(jobs, pixels), size)};
  return teams;
}

static inline int64_t ac_cuda_channel_jobs(int64_t channels) {
  return ac_cuda_pieces(channels, AC_CUDA_CHANNELS_A_JOB);
}

static inline int64_t ac_cuda_depthwise_jobs(int64_t channels, int64_t taps) {
  return ac_cuda_channel_jobs(channels) * ac_cuda_pieces(taps, AC_CUDA_TAPS_A_JOB);
}

// Of a weight gradient in tiles, which has `rows` x `columns` weights in each group. The parts'
// sums are to take at most a quarter of the room of x and dy, which have `channels` between them.
static inline int64_t ac_cuda_wanted_gradient_parts(int64_t groups, int64_t rows, int64_t columns,
                                                    int64_t pixels, int64_t channels) {
  enum { BLOCKS = 2 * AC_CUDA_BUSY_BLOCKS, TILE = 64, FEWEST_PIXELS = 128 };
  const int64_t tiles = groups * ac_cuda_pieces(rows, TILE) * ac_cuda_pieces(columns, TILE);
  return ac_cuda_least(ac_cuda_least(BLOCKS / tiles, pixels / FEWEST_PIXELS),
                       pixels * channels / (4 * groups * rows * columns));
}

// x * scale + shift, with a scale and a shift for each channel or with neither.
typedef struct {
  const void *x, *scale, *shift;
} AcCudaScaled;

// The workspace begins with `staged_bytes`, where x is put once it is scaled and activated. Without
// them the step reads x itself.
typedef struct {
  AcCudaConv conv;
  AcCudaProduct product;         // the same as dy transposed times x, for cuBLAS; or else absent
  AcCudaTensor unstaged;         // how x lies, where the convolution describes its staged copy
  AcActivation input_activation; // none, ReLU or a clamp
  int64_t staged_bytes;
} AcCudaWeightGradient;

// y [2, C] of float64 = addend + the sums of terms and of terms * x over all pixels. With `bounds`,
// a term counts only where the scaled x lies strictly within them.
typedef struct {
  AcCudaTensor terms, x, addend, y;
  AcActivation bounds;
} AcCudaChannelSums;

// Adds each element of x to all the places in y under its window, or to the one that its tap names.
typedef struct {
  AcCudaTensor x, taps, y; // the taps are bytes
  AcCudaWindow window;
} AcCudaUnpool;

// The attention's y is the gradient by its result. The workspace holds a summary of each query.
typedef struct {
  AcCudaAttention attention;
  AcCudaTensor dq, dk, dv;
} AcCudaAttentionGradient;
enum { AC_CUDA_QUERY_SUMMARY_BYTES = 12 };

// Back through a recurrent layer, as PRIM_RECURRENT_GRADIENT. The rows of r and of d_sums have no
// gaps. An LSTM keeps the cell state before each tick in the workspace.
typedef struct {
  AcCudaTensor sums, r, dy, dh, dc, c0, previous, d_sums, dh0, dc0;
  AcCudaCell cell;
  bool reverse, pytorch_gates;
} AcCudaUnwind;

void ac_cuda_prepare_weight_gradient(AcRun *run, int step, const AcCudaWeightGradient *gradient,
                                     void *workspace, size_t workspace_size);

void ac_cuda_weight_gradient(AcRun *run, const AcCudaWeightGradient *gradient, const void *x,
                             const void *dy, const void *addend, const void *scale,
                             const void *shift, void *y, void *workspace);
// For a group of one channel and one filter. It stages nothing.
void ac_cuda_filter_gradient(AcRun *run, const AcCudaWeightGradient *gradient, const void *x,
                             const void *dy, const void *addend, const void *scale,
                             const void *shift, void *y, void *workspace);
void ac_cuda_channel_sums(AcRun *run, const AcCudaChannelSums *sums, const void *terms,
                          const void *x, const void *addend, const void *scale, const void *shift,
                          void *y, void *workspace);
// A transposed convolution with a group for each channel.
void ac_cuda_spread(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                    const void *bias, const void *residual, void *y);
// The pool's y is bytes: the number of each window's first maximum.
void ac_cuda_pool_taps(AcRun *run, const AcCudaPool *pool, const void *x, void *taps);
void ac_cuda_unpool(AcRun *run, const AcCudaUnpool *unpool, const void *x, const void *taps,
                    void *y);
void ac_cuda_norm_gradient(AcRun *run, const AcCudaNormalize *normalize, const void *x,
                           const void *scale, const void *dy, void *dx);
void ac_cuda_attend_back(AcRun *run, const AcCudaAttentionGradient *gradient, const void *q,
                         const void *k, const void *v, const void *mask, const void *dy, void *dq,
                         void *dk, void *dv, void *workspace);
void ac_cuda_unwind(AcRun *run, const AcCudaUnwind *how, const void *sums, const void *r,
                    const void *dy, const void *dh, const void *dc, const void *c0,
                    const void *previous, void *d_sums, void *dh0, void *dc0, void *workspace);

#ifdef __cplusplus
}
#endif
#endif
