// What the trials of plain and narrow products share.
#pragma once

#include "tests/cuda/trial.h"

inline double activate(AcActivation activation, double x) {
  auto clamp = [](double value, double low, double high) { return fmin(fmax(value, low), high); };
  switch (activation.function) {
  case AC_IDENTITY: break;
  case AC_RELU: return fmax(x, 0);
  case AC_LEAKY_RELU: return x < 0 ? x * activation.alpha : x;
  case AC_CLAMP: return clamp(x, activation.alpha, activation.beta);
  case AC_SIGMOID: return 1 / (1 + exp(-x));
  case AC_TANH: return tanh(x);
  case AC_SILU: return x / (1 + exp(-x));
  case AC_GELU: return x / 2 * erfc(-x / sqrt(2));
  case AC_GELU_TANH: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
  case AC_HARD_SIGMOID: return clamp(x * activation.alpha + activation.beta, 0, 1);
  case AC_HARD_SWISH: return x * clamp(x / 6 + 0.5, 0, 1);
  }
  return x;
}

// A window with the extents of an input and of the windows' positions on it.
struct Geometry {
  AcCudaWindow window = {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {}, {}};
  Index positions = {1, 1, 1, 1, 1}, windows = positions, taps = positions;

  // With `may_crop`, windows may leave the end of the input out, as output_padding does.
  Geometry(Trial &trial, bool may_crop, int largest = 3, int most_samples = 2) {
    positions[0] = windows[0] = trial.between(1, most_samples);
    int rank = trial.one_of({1, 2, 2, 3});
    for (int axis = AC_CUDA_SPATIAL - rank; axis < AC_CUDA_SPATIAL; axis++) {
      int size = taps[axis + 1] = window.size[axis] = trial.between(1, rank == 3 ? 3 : largest);
      int stride = window.stride[axis] = trial.one_of({1, 1, 2, 3});
      int reach = (size - 1) * (window.dilation[axis] = trial.one_of({1, 1, 2})) + 1;
      int begin = window.pad_begin[axis] = trial.between(0, size - 1);
      int end = window.pad_end[axis] =
          trial.chance() ? begin : trial.between(may_crop ? -2 : 0, size - 1);
      positions[axis + 1] = reach + (end < 0 ? -end : 0) + trial.between(0, rank == 3 ? 2 : 8);
      windows[axis + 1] = (positions[axis + 1] + begin + end - reach) / stride + 1;
    }
  }

  Index position(Index at, Index tap) const {
    for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++)
      at[axis + 1] = at[axis + 1] * window.stride[axis] + tap[axis + 1] * window.dilation[axis] -
                     window.pad_begin[axis];
    return at;
  }

  bool contains(Index at, bool with_padding = false) const {
    for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++)
      if (at[axis + 1] < (with_padding ? -window.pad_begin[axis] : 0) ||
          at[axis + 1] >= positions[axis + 1] + (with_padding ? window.pad_end[axis] : 0))
        return false;
    return true;
  }
};

inline Index with(Index index, int axis, int value) {
  index[axis] = value;
  return index;
}

inline Index with_channel(Index index, int channel) { return with(index, AC_CUDA_COLUMN, channel); }
