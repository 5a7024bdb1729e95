// Any convolution as an implicit matrix product, for when cuDNN is off or has no engine that fits.
// For each group, the rows are the output's pixels, the columns its channels, and the depth runs
// over the window's taps and, within each, the input's channels. It needs no workspace.
//
// A transposed convolution of stride s reaches an output through one tap in s. Its outputs fall
// into s phases by their position modulo s, and each phase is a product of its own over just its
// taps.
#include "runtime/cuda/phases.cuh"
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

template <typename T> struct ImageSource {
  using Line = Index; // an output pixel; past the last one its batch index is out of range
  const AcCudaConv &conv;
  const void *x;
  const Group &group;

  AC_DEVICE Index line(int pixel) const { return point_of(group.phase.outputs, pixel); }
  AC_DEVICE Index depth(int k) const { return tap_at(group, k); }

  // The input's position along a spatial axis, which may lie outside it.
  AC_DEVICE int source_of(int axis, int output, int tap) const {
    const AcCudaWindow &window = conv.window;
    int reach = tap * window.dilation[axis] - window.pad_begin[axis], stride = window.stride[axis];
    return conv.transposed ? (output - reach) / stride : output * stride + reach;
  }

  AC_DEVICE float read(Index index, Index tap) const {
    const AcCudaTensor &image = conv.product.a;
    bool inside = index.at[0] < image.extents[0] && tap.at[AC_CUDA_COLUMN] >= 0;
    AC_UNROLL for (int axis = 1; axis <= AC_CUDA_SPATIAL; axis++) {
      index.at[axis] = source_of(axis - 1, index.at[axis], tap.at[axis]);
      inside &= (unsigned)index.at[axis] < (unsigned)image.extents[axis];
    }
    index.at[AC_CUDA_COLUMN] = group.number * group.inputs + tap.at[AC_CUDA_COLUMN];
    return inside ? load_one<T>(x, locate(image, index)) : 0.0f;
  }
};

template <typename T> struct WeightSource {
  using Line = int; // an offset, or -1 outside
  const AcCudaConv &conv;
  const void *weights;
  const Group &group;

  AC_DEVICE int line(int channel) const {
    const int *strides = conv.product.b.strides;
    if (channel >= group.outputs) return -1;
    return conv.transposed ? channel * strides[AC_CUDA_COLUMN]
                           : (group.number * group.outputs + channel) * strides[0];
  }
  AC_DEVICE int depth(int k) const {
    Index tap = tap_at(group, k);
    if (tap.at[AC_CUDA_COLUMN] < 0) return -1;
    if (conv.transposed) {
      tap.at[0] = group.number * group.inputs + tap.at[AC_CUDA_COLUMN];
      tap.at[AC_CUDA_COLUMN] = 0;
    }
    return locate(conv.product.b, tap);
  }
  AC_DEVICE float read(int line_at, int depth_at) const {
    return (line_at | depth_at) < 0 ? 0.0f : load_one<T>(weights, line_at + depth_at);
  }
};

template <typename T> AC_DEVICE bool lines_adjoin(const WeightSource<T> &weights) {
  return weights.conv.transposed;
}

template <typename T>
__global__ void __launch_bounds__(tile_threads(AC_TILE_ROWS))
    tiled_conv(AcCudaConv conv, AcCudaOperands operands, Tiling tiling) {
  __shared__ Stages<AC_TILE_ROWS> stages;
  Tiling::Place tile = tiling.place();
  int inputs = conv.product.a.extents[AC_CUDA_COLUMN] / conv.groups;
  int outputs = conv.product.y.extents[AC_CUDA_COLUMN] / conv.groups;
  Group group = {tile.batch % conv.groups, inputs, outputs, inputs,
                 phase_of(conv, tile.batch / conv.groups)};
  AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) group.depth *=
      group.phase.taps[axis].count;
  ImageSource<T> image = {conv, operands.a, group};
  WeightSource<T> weights = {conv, operands.b, group};
  Patch sums = multiply_tile(stages, image, tile.row, weights, tile.column, group.depth);
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    Index index = image.line(tile.row + patch_row() + i);
    AC_UNROLL for (int j = 0; j < PATCH; j++) {
      int channel = tile.column + patch_column() + j;
      index.at[AC_CUDA_COLUMN] = group.number * group.outputs + channel;
      if (index.at[0] < conv.product.y.extents[0] && channel < group.outputs)
        finish<Pack<T, 1>>(conv.product, operands, index, {sums.rows[i].at[j]});
    }
  }
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_prepare_conv(AcRun *run, int step, const AcCudaConv *conv, void *workspace,
                          size_t workspace_size) {
  run->step = step;
  ac_cuda_choose(run, 0, &run->cuda->cudnn, conv, {workspace, workspace_size});
}

void ac_cuda_conv(AcRun *run, const AcCudaConv *conv, const void *x, const void *weights,
                  const void *bias, const void *residual, void *y) {
  AcCudaOperands operands = {x, weights, bias, residual, y};
  if (ac_cuda_execute(run, 0, &run->cuda->cudnn, conv, operands)) return;

  const int *extents = conv->product.y.extents;
  int phases = 1, pixels = extents[0]; // of the largest phase
  for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
    phases *= phase_count(*conv, axis);
    pixels *= blocks_of(extents[axis + 1], phase_count(*conv, axis));
  }
  Tiling tiling(pixels, extents[AC_CUDA_COLUMN] / conv->groups, AC_TILE_ROWS, TILE_COLUMNS);
  with_type(conv->product.type, [&](auto element) {
    ac_launch_blocks(run, tiled_conv<decltype(element)>, tiling.blocks(phases * conv->groups),
                     tile_threads(AC_TILE_ROWS), *conv, operands, tiling);
  });
}
