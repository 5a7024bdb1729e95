// The operations of a cuDNN graph. Their tensors are ordered N, D, H, W, C, whatever the strides.
#ifndef ARENAC_RUNTIME_EMULATOR_OPERATION_H
#define ARENAC_RUNTIME_EMULATOR_OPERATION_H

#include <cudnn.h>

#include "runtime/emulator/tensor.h"

enum { AC_EMU_SPATIAL = 3, AC_EMU_CHANNEL = AC_EMU_RANK - 1 };

// What a convolution computes, from the other two of its image, its filter and their responses.
typedef enum { AC_EMU_TO_RESPONSES, AC_EMU_TO_IMAGE, AC_EMU_TO_FILTER } AcEmuDirection;

typedef struct {
  AcEmuDirection direction;
  bool as_tf32;
  int64_t strides[AC_EMU_SPATIAL], dilations[AC_EMU_SPATIAL], pads_before[AC_EMU_SPATIAL];
  bool flips_filter;
  float alpha, beta;
} AcEmuConvolution;

typedef struct {
  cudnnPointwiseMode_t mode;
  float x_scale, b_scale;
  float lower_clip, upper_clip, lower_slope, swish_beta;
} AcEmuPointwise;

// The operands are the image and the filter, the responses and the filter, or the image and the
// responses.
void ac_emu_convolve(const AcEmuConvolution *convolution, const AcEmuTensor *first,
                     const AcEmuTensor *second, const AcEmuTensor *output);

// `b` may be NULL. Both inputs broadcast to the output.
void ac_emu_pointwise(const AcEmuPointwise *pointwise, const AcEmuTensor *x, const AcEmuTensor *b,
                      const AcEmuTensor *output);
bool ac_emu_pointwise_is_known(cudnnPointwiseMode_t mode);

#endif
