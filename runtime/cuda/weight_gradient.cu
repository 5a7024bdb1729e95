// The gradient of a convolution's weights: by cuBLASLt where the windows are single pixels, by
// cuDNN, or else as an implicit matrix product of our own. For each group its rows are dy's
// channels, its columns the taps and, within each, x's channels, and its depth the pixels of dy.
// That depth is great beside the tiles, so it is cut into parts.
#include "runtime/cuda/channels.cuh"
#include "runtime/cuda/teams.cuh"
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

__global__ void stage_input(AcCudaTensor from, AcCudaScaled input, AcActivation activation,
                            float *staged, int count) {
  AC_GRID_STRIDE (int, position, count) {
    Index index = unravel<AC_CUDA_AXES>(from, position);
    float x = load_one<float>(input.x, locate(from, index));
    int channel = index.at[AC_CUDA_COLUMN];
    if (input.scale)
      x = x * load_one<float>(input.scale, channel) + load_one<float>(input.shift, channel);
    staged[position] = rectify(activation, x);
  }
}

// One group's share of one part of the pixels.
struct Share {
  int group, rows, columns, first_pixel, pixels;
};

struct GradientSource {
  using Line = int; // an offset, or -1 outside
  const AcCudaTensor &dy;
  const void *data;
  const Share &share;

  AC_DEVICE int line(int row) const {
    return row < share.rows ? (share.group * share.rows + row) * dy.strides[AC_CUDA_COLUMN] : -1;
  }
  AC_DEVICE int depth(int k) const {
    return k < share.pixels ? locate(dy, unravel<AC_CUDA_COLUMN>(dy, share.first_pixel + k)) : -1;
  }
  AC_DEVICE float read(int line_at, int depth_at) const {
    return (line_at | depth_at) < 0 ? 0.0f : load_one<float>(data, line_at + depth_at);
  }
};

// An element's index in x is the sum of a line's and a depth's. Past their ends, either puts it
// outside the batch.
struct PatchSource {
  using Line = Index;
  static constexpr int OUTSIDE = -(1 << 30);
  const AcCudaConv &conv;
  const void *x;
  const Share &share;

  AC_DEVICE Index line(int column) const {
    if (column >= share.columns) return {OUTSIDE};
    Index tap = unravel<AC_CUDA_AXES>(conv.product.y, column);
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      tap.at[axis + 1] =
          tap.at[axis + 1] * conv.window.dilation[axis] - conv.window.pad_begin[axis];
    }
    tap.at[AC_CUDA_COLUMN] += share.group * conv.product.y.extents[AC_CUDA_COLUMN];
    return tap;
  }
  AC_DEVICE Index depth(int k) const {
    if (k >= share.pixels) return {OUTSIDE};
    Index pixel = unravel<AC_CUDA_COLUMN>(conv.product.b, share.first_pixel + k);
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      pixel.at[axis + 1] *= conv.window.stride[axis];
    }
    return pixel;
  }
  AC_DEVICE float read(Index index, Index pixel) const {
    bool inside = true;
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_COLUMN; axis++) {
      index.at[axis] += pixel.at[axis];
      inside &= (unsigned)index.at[axis] < (unsigned)conv.product.a.extents[axis];
    }
    return inside ? load_one<float>(x, locate(conv.product.a, index)) : 0.0f;
  }
};

AC_DEVICE bool lines_adjoin(const GradientSource &) { return true; }
AC_DEVICE bool lines_adjoin(const PatchSource &) { return true; }

// The parts' sums, [part][weight], as the terms of a reduction.
struct PartSums {
  using Index = int;
  using Total = float;
  AcCudaProduct product;
  AcCudaOperands operands;
  float *sums;
  int weights;

  AC_DEVICE float identity() const { return 0; }
  AC_DEVICE float combine(float a, float b) const { return a + b; }
  AC_DEVICE float term(int weight, int part) const { return sums[part * weights + weight]; }
  AC_DEVICE void store(int weight, float total) const {
    arenac::Index index = unravel<AC_CUDA_AXES>(product.y, weight);
    if (operands.residual)
      total += load_one<float>(operands.residual, locate(product.residual, index));
    store_one<float>(operands.y, locate(product.y, index), total);
  }
};

__global__ void __launch_bounds__(tile_threads(AC_TILE_ROWS))
    tiled_weight_gradient(AcCudaConv conv, PartSums out, AcCudaParts parts, int pixels,
                          Tiling tiling) {
  __shared__ Stages<AC_TILE_ROWS> stages;
  Tiling::Place tile = tiling.place();
  int filters = conv.product.y.extents[0], part = tile.batch / conv.groups;
  int first_pixel = part * (int)parts.each;
  Share share = {tile.batch % conv.groups, filters / conv.groups, out.weights / filters,
                 first_pixel, min((int)parts.each, pixels - first_pixel)};
  GradientSource dy = {conv.product.b, out.operands.b, share};
  PatchSource x = {conv, out.operands.a, share};
  Patch sums = multiply_tile(stages, dy, tile.row, x, tile.column, share.pixels);
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    AC_UNROLL for (int j = 0; j < PATCH; j++) {
      int row = tile.row + patch_row() + i, column = tile.column + patch_column() + j;
      if (row >= share.rows || column >= share.columns) continue;
      int weight = (share.group * share.rows + row) * share.columns + column;
      if (parts.count == 1)
        out.store(weight, sums.rows[i].at[j]);
      else
        out.sums[part * out.weights + weight] = sums.rows[i].at[j];
    }
  }
}

void launch_tiled(AcRun *run, const AcCudaConv &conv, AcCudaOperands operands, void *workspace) {
  const AcCudaProduct &product = conv.product;
  int weights = ac_cuda_count(&product.y, AC_CUDA_AXES), filters = product.y.extents[0];
  int rows = filters / conv.groups, columns = weights / filters;
  int pixels = ac_cuda_count(&product.b, AC_CUDA_COLUMN);
  int64_t wanted = ac_cuda_wanted_gradient_parts(conv.groups, rows, columns, pixels,
                                                 product.a.extents[AC_CUDA_COLUMN] + filters);
  AcCudaParts parts = ac_cuda_parts(pixels, wanted, AC_WARP);
  PartSums sums = {product, operands, static_cast<float *>(workspace), weights};
  Tiling tiling(rows, columns, AC_TILE_ROWS, TILE_COLUMNS);
  ac_launch_blocks(run, tiled_weight_gradient, tiling.blocks(parts.count * conv.groups),
                   tile_threads(AC_TILE_ROWS), conv, sums, parts, pixels, tiling);
  if (parts.count > 1)
    launch_reduction(run, sums, ac_cuda_whole_teams(weights, parts.count, false));
}

bool is_product(const AcCudaWeightGradient *gradient) {
  return ac_cuda_present(&gradient->product.y);
}

void *past_staged(const AcCudaWeightGradient *gradient, void *workspace) {
  return workspace ? static_cast<char *>(workspace) + gradient->staged_bytes : nullptr;
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_prepare_weight_gradient(AcRun *run, int step, const AcCudaWeightGradient *gradient,
                                     void *workspace, size_t workspace_size) {
  AcCudaWorkspace rest = {past_staged(gradient, workspace),
                          workspace_size - (size_t)gradient->staged_bytes};
  run->step = step;
  if (is_product(gradient))
    ac_cuda_choose(run, 0, &run->cuda->cublas, &gradient->product, rest);
  else
    ac_cuda_choose(run, 0, &run->cuda->cudnn, &gradient->conv, rest);
}

void ac_cuda_weight_gradient(AcRun *run, const AcCudaWeightGradient *gradient, const void *x,
                             const void *dy, const void *addend, const void *scale,
                             const void *shift, void *y, void *workspace) {
  if (gradient->staged_bytes) {
    int count = ac_cuda_count(&gradient->unstaged, AC_CUDA_AXES);
    ac_launch(run, stage_input, count, gradient->unstaged, AcCudaScaled{x, scale, shift},
              gradient->input_activation, static_cast<float *>(workspace), count);
    x = workspace;
  }
  AcCudaOperands operands = {x, dy, nullptr, addend, y}, swapped = {dy, x, nullptr, addend, y};
  bool is_done = is_product(gradient)
                     ? ac_cuda_execute(run, 0, &run->cuda->cublas, &gradient->product, swapped)
                     : ac_cuda_execute(run, 0, &run->cuda->cudnn, &gradient->conv, operands);
  if (!is_done) launch_tiled(run, gradient->conv, operands, past_staged(gradient, workspace));
}
