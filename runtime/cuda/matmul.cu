// Matrix products that no library does: the thin ones, and any other as a last resort. Also the
// epilogue that follows a library's product where the library cannot fuse it.
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

template <typename T>
__global__ void __launch_bounds__(tile_threads(AC_TILE_ROWS))
    tiled_matmul(AcCudaProduct product, AcCudaOperands operands, Tiling tiling) {
  __shared__ Stages<AC_TILE_ROWS> stages;
  Tiling::Place tile = tiling.place();
  Index index = unravel<AC_CUDA_ROW>(product.y, tile.batch);
  AnyMatrix<T> a(product.a, operands.a, index, AC_CUDA_ROW);
  AnyMatrix<T> b(product.b, operands.b, index, AC_CUDA_COLUMN);
  Patch sums = multiply_tile(stages, a, tile.row, b, tile.column, a.depths);
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    AC_UNROLL for (int j = 0; j < PATCH; j++) {
      index.at[AC_CUDA_ROW] = tile.row + patch_row() + i;
      index.at[AC_CUDA_COLUMN] = tile.column + patch_column() + j;
      if (index.at[AC_CUDA_ROW] < a.lines && index.at[AC_CUDA_COLUMN] < b.lines)
        finish<Pack<T, 1>>(product, operands, index, {sums.rows[i].at[j]});
    }
  }
}

// A warp reads one column of b once, for all the rows.
template <typename P> __global__ void thin_matmul(AcCudaProduct product, AcCudaOperands operands) {
  const AcCudaTensor &a = product.a, &b = product.b;
  int rows = a.extents[AC_CUDA_ROW], lane = (int)threadIdx.x % AC_WARP;
  AC_GRID_STRIDE (int64_t, thread, (int64_t)b.extents[AC_CUDA_COLUMN] * AC_WARP) {
    int column = (int)(thread / AC_WARP);
    float sums[AC_THIN_ROWS] = {};
    for (int k = lane * P::width; k < b.extents[AC_CUDA_ROW]; k += AC_WARP * P::width) {
      Floats<P> weights = load<P>(operands.b, column * b.strides[AC_CUDA_COLUMN] + k);
      AC_UNROLL for (int row = 0; row < AC_THIN_ROWS; row++) {
        if (row >= rows) break;
        Floats<P> x =
            load<P>(operands.a, row * a.strides[AC_CUDA_ROW] + k * a.strides[AC_CUDA_COLUMN]);
        AC_UNROLL for (int i = 0; i < P::width; i++) sums[row] += x.at[i] * weights.at[i];
      }
    }
    float own = 0;
    AC_UNROLL for (int row = 0; row < AC_THIN_ROWS; row++) {
      if (row >= rows) break;
      float total = combine_lanes(sums[row], AC_WARP, Sum());
      if (lane == row) own = total;
    }
    if (lane < rows)
      finish<Pack<typename P::Element, 1>>(product, operands, {0, 0, 0, lane, column}, {own});
  }
}

template <typename P>
__global__ void epilogue(AcCudaProduct product, AcCudaOperands operands, int packs) {
  AC_GRID_STRIDE (int, position, packs) {
    Index index = unravel_pack<P>(product.y, position);
    finish<P>(product, operands, index, load<P>(operands.y, locate(product.y, index)));
  }
}

void launch_thin(AcRun *run, const AcCudaProduct &product, AcCudaOperands operands) {
  bool wide = has_packs(product.type, product.a) && has_packs(product.type, product.b, AC_CUDA_ROW);
  int64_t threads = (int64_t)product.y.extents[AC_CUDA_COLUMN] * AC_WARP;
  with_pack(product.type, wide, [&](auto pack) {
    ac_launch(run, thin_matmul<decltype(pack)>, threads, product, operands);
  });
}

void launch_tiled(AcRun *run, const AcCudaProduct &product, AcCudaOperands operands) {
  const AcCudaTensor &y = product.y;
  Tiling tiling(y.extents[AC_CUDA_ROW], y.extents[AC_CUDA_COLUMN], AC_TILE_ROWS, TILE_COLUMNS);
  int64_t blocks = tiling.blocks(ac_cuda_count(&y, AC_CUDA_ROW));
  with_type(product.type, [&](auto element) {
    ac_launch_blocks(run, tiled_matmul<decltype(element)>, blocks, tile_threads(AC_TILE_ROWS),
                     product, operands, tiling);
  });
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_finish(AcRun *run, const AcCudaProduct *product, AcCudaOperands operands) {
  if (!operands.bias && !operands.residual && product->activation.function == AC_IDENTITY) return;
  with_pack(product->type, epilogue_has_packs(*product), [&](auto pack) {
    int packs = pack_count<decltype(pack)>(product->y);
    ac_launch(run, epilogue<decltype(pack)>, packs, *product, operands, packs);
  });
}

void ac_cuda_multiply(AcRun *run, int part, const AcCudaProduct *product, AcCudaOperands operands) {
  if (ac_cuda_is_thin(product))
    launch_thin(run, *product, operands);
  else if (!ac_cuda_execute(run, part, &run->cuda->cublas, product, operands))
    launch_tiled(run, *product, operands);
}

void ac_cuda_prepare_matmul(AcRun *run, int step, const AcCudaProduct *product, void *workspace,
                            size_t workspace_size) {
  run->step = step;
  if (!ac_cuda_is_thin(product))
    ac_cuda_choose(run, 0, &run->cuda->cublas, product, {workspace, workspace_size});
}

void ac_cuda_matmul(AcRun *run, const AcCudaProduct *product, const void *a, const void *b,
                    const void *bias, const void *residual, void *y) {
  ac_cuda_multiply(run, 0, product, {a, b, bias, residual, y});
}
