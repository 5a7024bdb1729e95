// Cache blocking for matrix products and convolutions: strips are gathered into a block, and the
// block meets the weights a cacheful at a time.
#ifndef ARENAC_RUNTIME_CPU_PRODUCT_H
#define ARENAC_RUNTIME_CPU_PRODUCT_H

#include "runtime/cpu/activation.h"
#include "runtime/cpu/narrow_weights.h"
#include "runtime/cpu/strip.h"

// output = activation(input_activation(input * scale + shift) x weights + bias + residual), for
// each of `groups` matrices of weights, whose columns lie side by side in the output.
typedef struct {
  int64_t groups, taps;
  int64_t channels, columns; // of a group; its weights have taps * channels rows
  int64_t group_channels;    // how far apart the groups' inputs start
  const float *input, *weights;
  const float *bias, *residual, *scale, *shift; // any may be NULL; scale and shift go together
  float *output;
  int64_t input_step, output_step, residual_step; // from one channel or column to the next
  bool packed;                                    // otherwise the weights have `weight_strides`
  AcStrides weight_strides;
  const AcNarrowWeights *narrow; // if not NULL, these take the place of `weights`
  bool
      is_repeated; // the weights were just used, and asking for them ahead only doubles the traffic
  bool fetches_input; // the tiles then ask for that of later ones instead
  AcActivation input_activation, activation;
} AcProduct;

// Panels are numbered through all the groups.
static inline int64_t ac_product_panels(const AcProduct *p) {
  return p->groups * ac_ceil_div(p->columns, AC_PANEL);
}

// For ac_share_grid, with panels as the units.
AcGrid ac_product_grid(const AcProduct *product, int64_t lines, int64_t line_pixels);

enum { AC_BLOCK_STRIPS = 48 };
struct AcBlock {
  const AcProduct *product;
  int64_t first_panel, end_panel;
  int64_t pixels, pixel_limit;
  int strip_count;
  AcStrip strips[AC_BLOCK_STRIPS];
};

// Starts on some panels of a product, for strips of about `pixels` in all.
void ac_block_begin(AcBlock *block, const AcProduct *product, int64_t first_panel,
                    int64_t end_panel, int64_t pixels);
void ac_block_add(AcBlock *block, const AcStrip *strip);
// Computes what was added and is still to do. More may be added afterwards.
void ac_block_flush(AcBlock *block);

// What the next call of an AcFetchPanel will read, so that it can be asked for ahead.
typedef struct {
  const void *start;
  int64_t row_bytes;
} AcNextWeights;

// Makes rows `top` to `end` of the panel at `column`, AC_PANEL apart.
typedef AcNextWeights AcFetchPanel(const AcProduct *product, int64_t group, int64_t column,
                                   int64_t top, int64_t end, float *out_copy);
// An AcMultiplyGroup, with the weights that `fetch` makes.
void ac_multiply_by_panels(const AcBlock *block, int64_t group, int64_t begin, int64_t end,
                           AcFetchPanel *fetch);

static inline void ac_multiply_strip(const AcProduct *product, int64_t first_panel,
                                     int64_t end_panel, const AcStrip *strip) {
  AcBlock block;
  ac_block_begin(&block, product, first_panel, end_panel, strip->pixels);
  ac_block_add(&block, strip);
  ac_block_flush(&block);
}

#endif
