// Pooling and depthwise convolution. Both are bound by memory, so a thread takes a pack of channels
// at one output pixel, and a warp reads neighbouring channels of a channels-last image.
#include "runtime/cuda/element.cuh"

namespace arenac {
namespace {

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

// Calls visit(offset in x, tap) for each tap of the window of `output` that lies inside x.
template <typename Visit>
AC_DEVICE void walk_window(const AcCudaWindow &window, const AcCudaTensor &x, Index output,
                           Visit visit) {
  Taps d(window, 0, output.at[1], 0, x.extents[1]), h(window, 1, output.at[2], 0, x.extents[2]);
  Taps w(window, 2, output.at[3], 0, x.extents[3]);
  int channel = output.at[AC_CUDA_COLUMN];
  for (int i = d.first; i < d.end; i++)
    for (int j = h.first; j < h.end; j++)
      for (int k = w.first; k < w.end; k++) {
        Index input = {output.at[0], d.origin + i * window.dilation[0],
                       h.origin + j * window.dilation[1], w.origin + k * window.dilation[2],
                       channel};
        visit(locate(x, input), Index{channel, i, j, k, 0});
      }
}

AC_DEVICE float divisor_of(const AcCudaPool &pool, Index output) {
  bool padded = pool.pooling == AC_CUDA_AVERAGE_PADDED;
  float divisor = 1;
  AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
    Taps taps(pool.window, axis, output.at[axis + 1], padded ? -pool.window.pad_begin[axis] : 0,
              pool.x.extents[axis + 1] + (padded ? pool.window.pad_end[axis] : 0));
    divisor *= (float)(taps.end - taps.first);
  }
  return divisor;
}

template <typename P>
__global__ void pool_windows(AcCudaPool pool, const void *x, void *y, int packs) {
  bool maximum = pool.pooling == AC_CUDA_MAX;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(pool.y, position);
    Floats<P> results;
    AC_UNROLL for (float &result : results.at) result = maximum ? -INFINITY : 0.0f;
    walk_window(pool.window, pool.x, output, [&](int offset, Index) {
      Floats<P> values = load<P>(x, offset);
      AC_UNROLL for (int i = 0; i < P::width; i++) {
        float held = results.at[i], value = values.at[i];
        results.at[i] = !maximum ? held + value : value > held || value != value ? value : held;
      }
    });
    if (!maximum && pool.pooling != AC_CUDA_SUM) {
      float divisor = divisor_of(pool, output);
      AC_UNROLL for (float &result : results.at) result /= divisor;
    }
    store<P>(y, locate(pool.y, output), results);
  }
}

template <typename P>
__global__ void depthwise_conv(AcCudaConv conv, AcCudaOperands operands, int packs) {
  const AcCudaProduct &product = conv.product;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(product.y, position);
    Floats<P> sums = {};
    walk_window(conv.window, product.a, output, [&](int offset, Index tap) {
      Floats<P> x = load<P>(operands.a, offset), w = load<P>(operands.b, locate(product.b, tap));
      AC_UNROLL for (int i = 0; i < P::width; i++) sums.at[i] += x.at[i] * w.at[i];
    });
    finish<P>(product, operands, output, sums);
  }
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_pool(AcRun *run, const AcCudaPool *pool, const void *x, void *y) {
  bool wide = has_packs(pool->type, pool->x) && has_packs(pool->type, pool->y);
  with_pack(pool->type, wide, [&](auto pack) {
    int packs = pack_count<decltype(pack)>(pool->y);
    ac_launch(run, pool_windows<decltype(pack)>, packs, *pool, x, y, packs);
  });
}

void ac_cuda_depthwise(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                       const void *bias, const void *residual, void *y) {
  const AcCudaProduct &product = conv->product;
  AcCudaOperands operands = {x, weights, bias, residual, y};
  bool wide = epilogue_has_packs(product) && has_packs(product.type, product.a) &&
              has_packs(product.type, product.b, 0);
  with_pack(product.type, wide, [&](auto pack) {
    int packs = pack_count<decltype(pack)>(product.y);
    ac_launch(run, depthwise_conv<decltype(pack)>, packs, *conv, operands, packs);
  });
}
