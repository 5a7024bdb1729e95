// The taps of a window that fall inside an image.
#ifndef ARENAC_RUNTIME_CUDA_TAPS_CUH
#define ARENAC_RUNTIME_CUDA_TAPS_CUH

#include "runtime/cuda/element.cuh"

namespace arenac {

// The taps of a window along one axis that fall on positions from `low` up to `high`.
struct Taps {
  int origin, first, end;

  AC_DEVICE Taps(const AcCudaWindow &window, int axis, int output, int low, int high)
      : origin(output * window.stride[axis] - window.pad_begin[axis]),
        first(before(window, axis, low)), end(before(window, axis, high)) {}

  AC_DEVICE int before(const AcCudaWindow &window, int axis, int position) const {
    int distance = position - origin, dilation = window.dilation[axis];
    if (distance <= 0) return 0;
    int taps = dilation == 1 ? distance : blocks_of(distance, dilation);
    return taps < window.size[axis] ? taps : window.size[axis];
  }
};

// Calls visit(offset in x, tap) for each tap of the window of `output` that lies inside x. The
// taps are shared out among a team of `Lanes`: one thread, or a warp laid out as a patch.
template <int Lanes, typename Visit>
AC_DEVICE void walk_window(const AcCudaWindow &window, const AcCudaTensor &x, Index output,
                           Visit visit) {
  Taps d(window, 0, output.at[1], 0, x.extents[1]), h(window, 1, output.at[2], 0, x.extents[2]);
  Taps w(window, 2, output.at[3], 0, x.extents[3]);
  constexpr int ACROSS = Lanes == 1 ? 1 : 8, DOWN = Lanes / ACROSS;
  int channel = output.at[AC_CUDA_COLUMN], lane = (int)threadIdx.x % Lanes;
  for (int i = d.first; i < d.end; i++)
    for (int j = h.first + lane / ACROSS; j < h.end; j += DOWN)
      for (int k = w.first + lane % ACROSS; k < w.end; k += ACROSS) {
        Index input = {output.at[0], d.origin + i * window.dilation[0],
                       h.origin + j * window.dilation[1], w.origin + k * window.dilation[2],
                       channel};
        visit(locate(x, input), Index{channel, i, j, k, 0});
      }
}

} // namespace arenac
#endif
