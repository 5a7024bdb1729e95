// Any convolution as an implicit matrix product, for when cuDNN is off or has no engine that fits.
// For each group, the rows are the output's pixels, the columns its channels, and the depth runs
// over the window's taps and, within each, the input's channels. It needs no workspace.
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

struct Group {
  int number, inputs, outputs; // the last two count its channels
  int depth;
};

// The weights' index at a depth, with the input channel last. That is -1 past the end.
AC_DEVICE Index tap_at(const AcCudaConv &conv, Group group, int depth) {
  Index tap = unravel<AC_CUDA_COLUMN>(conv.product.b, depth / group.inputs);
  tap.at[AC_CUDA_COLUMN] = depth < group.depth ? depth % group.inputs : -1;
  return tap;
}

template <typename T> struct ImageSource {
  using Line = Index; // an output pixel; past the last one its batch index is out of range
  const AcCudaConv &conv;
  const void *x;
  Group group;

  AC_DEVICE Index line(int pixel) const { return unravel<AC_CUDA_COLUMN>(conv.product.y, pixel); }
  AC_DEVICE Index depth(int k) const { return tap_at(conv, group, k); }

  // The input's position along a spatial axis, or a negative number if none reaches the output's.
  AC_DEVICE int source_of(int axis, int output, int tap) const {
    const AcCudaWindow &window = conv.window;
    int reach = tap * window.dilation[axis] - window.pad_begin[axis], stride = window.stride[axis];
    if (!conv.transposed) return output * stride + reach;
    return (output - reach) % stride ? -1 : (output - reach) / stride;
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
  Group group;

  AC_DEVICE int line(int channel) const {
    const int *strides = conv.product.b.strides;
    if (channel >= group.outputs) return -1;
    return conv.transposed ? channel * strides[AC_CUDA_COLUMN]
                           : (group.number * group.outputs + channel) * strides[0];
  }
  AC_DEVICE int depth(int k) const {
    Index tap = tap_at(conv, group, k);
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

template <typename T>
__global__ void __launch_bounds__(tile_threads(AC_TILE_ROWS))
    tiled_conv(AcCudaConv conv, AcCudaOperands operands, Group group, Tiling tiling) {
  __shared__ Stages<AC_TILE_ROWS> stages;
  Tiling::Place tile = tiling.place();
  group.number = tile.batch;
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
  if (ac_cuda_execute(run, 0, operands)) return;

  const AcCudaProduct &product = conv->product;
  int inputs = product.a.extents[AC_CUDA_COLUMN] / conv->groups;
  int outputs = product.y.extents[AC_CUDA_COLUMN] / conv->groups;
  int taps = ac_cuda_count(&product.b, AC_CUDA_COLUMN) / product.b.extents[0];
  Group group = {0, inputs, outputs, taps * inputs};
  Tiling tiling(ac_cuda_count(&product.y, AC_CUDA_COLUMN), outputs, AC_TILE_ROWS, TILE_COLUMNS);
  with_type(product.type, [&](auto element) {
    ac_launch_blocks(run, tiled_conv<decltype(element)>, tiling.blocks(conv->groups),
                     tile_threads(AC_TILE_ROWS), *conv, operands, group, tiling);
  });
}
