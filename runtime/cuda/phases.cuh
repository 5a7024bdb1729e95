// A convolution as matrix products: one for each group and, if it is transposed, each phase.
#ifndef ARENAC_RUNTIME_CUDA_PHASES_CUH
#define ARENAC_RUNTIME_CUDA_PHASES_CUH

#include "runtime/cuda/element.cuh"

namespace arenac {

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

} // namespace arenac
#endif
