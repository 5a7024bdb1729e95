// Any convolution as an implicit matrix product, for when cuDNN is off or has no engine that fits.
// For each group, the rows are the output's pixels, the columns its channels, and the depth runs
// over the window's taps and, within each, the input's channels. It needs no workspace.
//
// A transposed convolution of stride s reaches an output through one tap in s. Its outputs fall
// into s phases by their position modulo s, and each phase is a product of its own over just its
// taps.
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

// first, first + step, and so on.
struct Series {
  int first, step, count;
};

// Along each spatial axis, the outputs of one phase and the taps that reach them.
struct Phase {
  Series outputs[AC_CUDA_SPATIAL], taps[AC_CUDA_SPATIAL];
};

__host__ __device__ inline int phase_count(const AcCudaConv &conv, int axis) {
  int stride = conv.window.stride[axis], outputs = conv.product.y.extents[axis + 1];
  return !conv.transposed ? 1 : stride < outputs ? stride : outputs;
}

AC_DEVICE Series series_below(int end, int first, int step) {
  return {first, step, first < end ? (end - first - 1) / step + 1 : 0};
}

AC_DEVICE Series taps_reaching(const AcCudaWindow &window, int axis, int output) {
  int size = window.size[axis], stride = window.stride[axis], dilation = window.dilation[axis];
  int first = 0, step = 1;
  while (first < size && (output + window.pad_begin[axis] - first * dilation) % stride) first++;
  while (step < size && step * dilation % stride) step++;
  return series_below(size, first, step);
}

AC_DEVICE Phase phase_of(const AcCudaConv &conv, int number) {
  Phase phase;
  AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
    int phases = phase_count(conv, axis), first = number % phases;
    number /= phases;
    phase.outputs[axis] = series_below(conv.product.y.extents[axis + 1], first,
                                       conv.transposed ? conv.window.stride[axis] : 1);
    phase.taps[axis] = conv.transposed ? taps_reaching(conv.window, axis, first)
                                       : series_below(conv.window.size[axis], 0, 1);
  }
  return phase;
}

// The position'th point of a grid, with what is left over as its first index.
AC_DEVICE Index point_of(const Series (&grid)[AC_CUDA_SPATIAL], int position) {
  Index index = {};
  AC_UNROLL for (int axis = AC_CUDA_SPATIAL - 1; axis >= 0; axis--) {
    index.at[axis + 1] = grid[axis].first + position % grid[axis].count * grid[axis].step;
    position /= grid[axis].count;
  }
  index.at[0] = position;
  return index;
}

// One group's share of one phase.
struct Group {
  int number, inputs, outputs; // the last two count its channels
  int depth;
  Phase phase;
};

// The weights' index at a depth, with the input channel last. That is -1 past the end.
AC_DEVICE Index tap_at(const Group &group, int depth) {
  if (depth >= group.depth) return {0, 0, 0, 0, -1};
  Index tap = point_of(group.phase.taps, depth / group.inputs);
  tap.at[AC_CUDA_COLUMN] = depth % group.inputs;
  return tap;
}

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
