// The gradients of the inputs of depthwise convolution and of pooling, which spread each element
// over a window. A thread gathers what reaches a pack of channels at one pixel, so no two threads
// add to the same place.
#include "runtime/cuda/channels.cuh"

namespace arenac {
namespace {

// The positions of x along one axis whose windows may reach an output.
struct Sources {
  int target, first, last; // the first is the output's position before the padding is cropped

  AC_DEVICE Sources(const AcCudaWindow &window, int axis, int output, int extent)
      : target(output + window.pad_begin[axis]) {
    int earliest = target - (window.size[axis] - 1) * window.dilation[axis];
    first = earliest > 0 ? blocks_of(earliest, window.stride[axis]) : 0;
    last = target < 0 ? -1 : min(target / window.stride[axis], extent - 1);
  }

  // The one that lands on the output, or -1 where that falls in a gap.
  AC_DEVICE int tap(const AcCudaWindow &window, int axis, int source) const {
    int distance = target - source * window.stride[axis], dilation = window.dilation[axis];
    return dilation == 1 ? distance : distance % dilation ? -1 : distance / dilation;
  }
};

// Calls visit(index in x, tap) for each element of x that reaches `output`.
template <typename Visit>
AC_DEVICE void walk_sources(const AcCudaWindow &window, const AcCudaTensor &x, Index output,
                            Visit visit) {
  Sources d(window, 0, output.at[1], x.extents[1]), h(window, 1, output.at[2], x.extents[2]);
  Sources w(window, 2, output.at[3], x.extents[3]);
  int channel = output.at[AC_CUDA_COLUMN];
  for (int i = d.first; i <= d.last; i++)
    for (int j = h.first; j <= h.last; j++)
      for (int k = w.first; k <= w.last; k++) {
        Index tap = {channel, d.tap(window, 0, i), h.tap(window, 1, j), w.tap(window, 2, k), 0};
        if ((tap.at[1] | tap.at[2] | tap.at[3]) >= 0)
          visit(Index{output.at[0], i, j, k, channel}, tap);
      }
}

template <typename P>
__global__ void spread_by_filters(AcCudaConv conv, AcCudaOperands operands, int packs) {
  const AcCudaProduct &product = conv.product;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(product.y, position);
    P sums = {};
    walk_sources(conv.window, product.a, output, [&](Index source, Index tap) {
      P x = load<P>(operands.a, locate(product.a, source));
      P w = load<P>(operands.b, locate(product.b, tap));
      AC_UNROLL for (int i = 0; i < P::width; i++) sums.at[i] += x.at[i] * w.at[i];
    });
    finish<P>(product, operands, output, sums);
  }
}

template <typename P>
__global__ void unpool_windows(AcCudaUnpool unpool, const void *x, const uint8_t *taps, void *y,
                               int packs) {
  const int *size = unpool.window.size;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(unpool.y, position);
    P sums = {};
    walk_sources(unpool.window, unpool.x, output, [&](Index source, Index tap) {
      P values = load<P>(x, locate(unpool.x, source));
      int number = (tap.at[1] * size[1] + tap.at[2]) * size[2] + tap.at[3];
      int first = locate(unpool.taps, source), apart = unpool.taps.strides[AC_CUDA_COLUMN];
      AC_UNROLL for (int i = 0; i < P::width; i++) {
        if (!taps || taps[first + i * apart] == number) sums.at[i] += values.at[i];
      }
    });
    store<P>(y, locate(unpool.y, output), sums);
  }
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_spread(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                    const void *bias, const void *residual, void *y) {
  const AcCudaProduct &product = conv->product;
  AcCudaOperands operands = {x, weights, bias, residual, y};
  bool is_wide = epilogue_has_packs(product) && has_whole_channels(product.a) &&
                 has_packs(product.type, product.b, 0);
  with_flag(is_wide, [&](auto wide) {
    using P = PackIf<decltype(wide)::value>;
    int packs = pack_count<P>(product.y);
    ac_launch(run, spread_by_filters<P>, packs, *conv, operands, packs);
  });
}

void ac_cuda_unpool(AcRun *run, const AcCudaUnpool *unpool, const void *x, const void *taps,
                    void *y) {
  with_flag(has_whole_channels(unpool->x) && has_whole_channels(unpool->y), [&](auto wide) {
    using P = PackIf<decltype(wide)::value>;
    int packs = pack_count<P>(unpool->y);
    ac_launch(run, unpool_windows<P>, packs, *unpool, x, static_cast<const uint8_t *>(taps), y,
              packs);
  });
}
