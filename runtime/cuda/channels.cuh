// A few neighbouring channels of a float32 image, as the kernels of training read them.
#ifndef ARENAC_RUNTIME_CUDA_CHANNELS_CUH
#define ARENAC_RUNTIME_CUDA_CHANNELS_CUH

#include "runtime/cuda/element.cuh"
#include "runtime/cuda/gradient_steps.h"

namespace arenac {

using Channels = Pack<float, AC_CUDA_CHANNELS_A_JOB>;

inline bool has_whole_channels(const AcCudaTensor &image) {
  return has_packs(ARENAC_FLOAT32, image);
}

// Calls `body` with a type whose `value` says whether channels can be read in one access.
template <bool Value> struct Flag { static constexpr bool value = Value; };
template <typename Body> void with_flag(bool value, Body body) {
  value ? body(Flag<true>()) : body(Flag<false>());
}

template <bool Wide> using PackIf = Pack<float, Wide ? WIDE : 1>;

// Channels past the last read as zero.
template <bool Wide>
AC_DEVICE Channels load_channels(const AcCudaTensor &image, const void *base, Index index) {
  int offset = locate(image, index),
      left = image.extents[AC_CUDA_COLUMN] - index.at[AC_CUDA_COLUMN];
  if (Wide) return load<Channels>(base, offset);
  Channels values = {};
  AC_UNROLL for (int i = 0; i < Channels::width; i++) {
    if (i < left) values.at[i] = load_one<float>(base, offset + i * image.strides[AC_CUDA_COLUMN]);
  }
  return values;
}

// The activations that may come before a gradient: none, ReLU or a clamp.
AC_DEVICE float rectify(AcActivation activation, float x) {
  if (activation.function == AC_RELU) return x < 0 ? 0 : x;
  return activation.function == AC_CLAMP ? ac_clamp_f32(x, activation.alpha, activation.beta) : x;
}

// x * scale + shift for the channels from `first` on, of `count` in all.
struct Scaling {
  Channels scales, shifts;

  AC_DEVICE Scaling(const AcCudaScaled &input, int first, int count) {
    AC_UNROLL for (int i = 0; i < Channels::width; i++) {
      bool is_scaled = input.scale && first + i < count;
      scales.at[i] = is_scaled ? load_one<float>(input.scale, first + i) : 1;
      shifts.at[i] = is_scaled ? load_one<float>(input.shift, first + i) : 0;
    }
  }
  AC_DEVICE float operator()(Channels x, int i) const {
    return x.at[i] * scales.at[i] + shifts.at[i];
  }
};

} // namespace arenac
#endif
