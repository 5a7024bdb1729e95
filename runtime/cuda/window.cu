// Pooling and depthwise convolution. Both are bound by memory, so a thread takes a pack of channels
// at one output pixel, and a warp reads neighbouring channels of a channels-last image.
// Windows that are few and large get a warp each, or a block.
#include "runtime/cuda/channels.cuh"
#include "runtime/cuda/taps.cuh"
#include "runtime/cuda/teams.cuh"

namespace arenac {
namespace {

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

AC_DEVICE float pooled(AcCudaPooling pooling, float a, float b) {
  return pooling != AC_CUDA_MAX ? a + b : b > a || b != b ? b : a;
}

// The taps of each window as the terms of a reduction.
template <typename T> struct WindowTerms {
  using Index = int;
  using Total = float;
  AcCudaPool pool;
  const void *x;
  void *y;

  AC_DEVICE float identity() const { return pool.pooling == AC_CUDA_MAX ? -INFINITY : 0.0f; }
  AC_DEVICE float combine(float a, float b) const { return pooled(pool.pooling, a, b); }
  AC_DEVICE float term(int element, int tap) const {
    const AcCudaWindow &window = pool.window;
    arenac::Index index = unravel<AC_CUDA_AXES>(pool.y, element);
    bool is_inside = true;
    AC_UNROLL for (int axis = AC_CUDA_SPATIAL - 1; axis >= 0; axis--) {
      int &at = index.at[axis + 1];
      at = at * window.stride[axis] - window.pad_begin[axis] +
           tap % window.size[axis] * window.dilation[axis];
      is_inside &= at >= 0 && at < pool.x.extents[axis + 1];
      tap /= window.size[axis];
    }
    return is_inside ? load_one<T>(x, locate(pool.x, index)) : identity();
  }
  AC_DEVICE void store(int element, float total) const {
    arenac::Index output = unravel<AC_CUDA_AXES>(pool.y, element);
    bool averages = pool.pooling != AC_CUDA_MAX && pool.pooling != AC_CUDA_SUM;
    store_one<T>(y, locate(pool.y, output), averages ? total / divisor_of(pool, output) : total);
  }
};

// Whether even a warp for each window would leave the card idle. A window that is larger than the
// image is mostly padding, which only the other kernel skips.
bool wants_blocks(const AcCudaPool &pool) {
  int64_t taps = 1;
  for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
    if (pool.window.size[axis] > pool.x.extents[axis + 1]) return false;
    taps *= pool.window.size[axis];
  }
  return taps >= 4 * (int64_t)AC_CUDA_TEAM_BLOCK &&
         ac_cuda_count(&pool.y, AC_CUDA_AXES) <= 8 * AC_CUDA_BUSY_BLOCKS;
}

template <typename P, int Lanes>
__global__ void pool_windows(AcCudaPool pool, const void *x, void *y, int packs) {
  bool maximum = pool.pooling == AC_CUDA_MAX;
  auto combine = [&](float a, float b) { return pooled(pool.pooling, a, b); };
  AC_GRID_STRIDE (int, thread, packs * Lanes) {
    Index output = unravel_pack<P>(pool.y, thread / Lanes);
    Floats<P> results;
    AC_UNROLL for (float &result : results.at) result = maximum ? -INFINITY : 0.0f;
    walk_window<Lanes>(pool.window, pool.x, output, [&](int offset, Index) {
      Floats<P> values = load<P>(x, offset);
      AC_UNROLL for (int i = 0; i < P::width; i++) results.at[i] =
          combine(results.at[i], values.at[i]);
    });
    AC_UNROLL for (float &result : results.at) result = combine_lanes(result, Lanes, combine);
    if (thread % Lanes) continue;
    if (!maximum && pool.pooling != AC_CUDA_SUM) {
      float divisor = divisor_of(pool, output);
      AC_UNROLL for (float &result : results.at) result /= divisor;
    }
    store<P>(y, locate(pool.y, output), results);
  }
}

// For each window, the number of the tap that holds its first maximum.
template <typename P>
__global__ void find_maxima(AcCudaPool pool, const void *x, uint8_t *taps, int packs) {
  const int *size = pool.window.size;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(pool.y, position);
    P largest = {};
    Pack<uint8_t, P::width> best = {};
    bool is_first = true;
    walk_window<1>(pool.window, pool.x, output, [&](int offset, Index tap) {
      P values = load<P>(x, offset);
      int number = (tap.at[1] * size[1] + tap.at[2]) * size[2] + tap.at[3];
      AC_UNROLL for (int i = 0; i < P::width; i++) {
        if (is_first || largest.at[i] < values.at[i]) best.at[i] = (uint8_t)number;
        largest.at[i] = is_first ? values.at[i] : pooled(AC_CUDA_MAX, largest.at[i], values.at[i]);
      }
      is_first = false;
    });
    *reinterpret_cast<decltype(best) *>(taps + locate(pool.y, output)) = best;
  }
}

template <typename P>
__global__ void depthwise_conv(AcCudaConv conv, AcCudaOperands operands, int packs) {
  const AcCudaProduct &product = conv.product;
  AC_GRID_STRIDE (int, position, packs) {
    Index output = unravel_pack<P>(product.y, position);
    Floats<P> sums = {};
    walk_window<1>(conv.window, product.a, output, [&](int offset, Index tap) {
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
  int64_t area = (int64_t)pool->window.size[1] * pool->window.size[2];
  with_pack(pool->type, wide, [&](auto pack) {
    using P = decltype(pack);
    int packs = pack_count<P>(pool->y);
    if (wants_blocks(*pool))
      launch_reduction(run, WindowTerms<typename P::Element>{*pool, x, y},
                       ac_cuda_whole_teams(packs * P::width, area * pool->window.size[0], true));
    else if (area >= AC_WARP && packs <= AC_FEW_WINDOWS)
      ac_launch(run, pool_windows<P, AC_WARP>, packs * AC_WARP, *pool, x, y, packs);
    else
      ac_launch(run, pool_windows<P, 1>, packs, *pool, x, y, packs);
  });
}

void ac_cuda_pool_taps(AcRun *run, const AcCudaPool *pool, const void *x, void *taps) {
  with_flag(has_whole_channels(pool->x) && has_whole_channels(pool->y), [&](auto wide) {
    using P = PackIf<decltype(wide)::value>;
    int packs = pack_count<P>(pool->y);
    ac_launch(run, find_maxima<P>, packs, *pool, x, static_cast<uint8_t *>(taps), packs);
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
