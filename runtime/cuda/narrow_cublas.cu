// A large product of codes on cuBLASLt, which multiplies int8 by int8 into int32 and knows nothing
// of zero points or padding. So one launch before it writes out the rows of x as int8, and totals
// every row and column. One after it corrects the sums and finishes them, as our own tiles do.
#include "runtime/cuda/narrow_epilogue.cuh"
#include "runtime/cuda/narrow_factors.cuh"

namespace arenac {
namespace {

constexpr int STEPS = CHUNK_OF<int8_t>;
static_assert(STEPS == AC_CUDA_CUBLAS_DEPTH, "lines are written in whole chunks");

struct Sizes {
  int rows, depth, columns;

  explicit Sizes(const AcCudaProduct &product)
      : rows(ac_cuda_count(&product.y, AC_CUDA_COLUMN)),
        depth(ac_cuda_count(&product.b, AC_CUDA_AXES) / product.b.extents[0]),
        columns(product.b.extents[0]) {}
};

// A warp for each row, and then for each column.
__global__ void total_lines(const __grid_constant__ Narrow narrow, Sizes sizes, int8_t *rows,
                            uint32_t *totals) {
  const Factors factors(narrow, 0);
  const SignedCodes codes(narrow);
  const uint32_t padding = codes.padding();
  AC_GRID_STRIDE (int64_t, thread, (int64_t)(sizes.rows + sizes.columns) * AC_WARP) {
    const int line = (int)(thread / AC_WARP), lane = (int)(thread % AC_WARP);
    const InputRow row = factors.input_row(factors.pixel(min(line, sizes.rows - 1)));
    uint32_t total = 0;
    for (int k = lane * STEPS; k < sizes.depth; k += AC_WARP * STEPS) {
      const Depth at = factors.depth(k);
      if (line >= sizes.rows) {
        total += codes.total(factors.read_weights(line - sizes.rows, at, STEPS, {}), 0);
        continue;
      }
      Chunk x = factors.read_input<int8_t>(row, at, STEPS, {padding, padding, padding, padding});
      x = flipped(x, codes.x_flip);
      *reinterpret_cast<Chunk *>(rows + line * sizes.depth + k) = x;
      total += codes.total(x, codes.x_zero);
    }
    total = total_of_lanes(total, AC_WARP);
    if (lane == 0) totals[line] = total;
  }
}

template <int Width>
__global__ void finish_sums(const __grid_constant__ Narrow narrow, Sizes sizes, const void *sums,
                            const uint32_t *totals) {
  const SignedCodes codes(narrow);
  AC_GRID_STRIDE (int, position, sizes.rows * sizes.columns / Width) {
    const int row = position * Width / sizes.columns, column = position * Width % sizes.columns;
    Totals<Width> whole = load_totals<Width>(sums, position * Width);
    AC_UNROLL for (int i = 0; i < Width; i++) {
      whole.at[i] +=
          codes.correction(narrow, column + i, totals[row], totals[sizes.rows + column + i]);
    }
    finish_row(narrow, result_row(narrow, unravel<AC_CUDA_COLUMN>(narrow.conv.product.y, row)),
               column, whole);
  }
}

// The library reads the weights where they lie, so each column must be without gaps.
bool suits_library(const AcCudaNarrowCublas &step) {
  const AcCudaTensor &weights = step.narrow.conv.product.b;
  for (int axis = AC_CUDA_COLUMN, span = 1; axis > 0; span *= weights.extents[axis--])
    if (weights.extents[axis] > 1 && weights.strides[axis] != span) return false;
  const Sizes sizes(step.narrow.conv.product);
  return sizes.rows >= step.least_rows && widest_depth(step.narrow, STEPS) == STEPS;
}

AcCudaProduct library_product(const AcCudaProduct &product) {
  const auto [rows, depth, columns] = Sizes(product);
  AcCudaProduct plain = {ARENAC_INT32};
  plain.a = {{1, 1, 1, rows, depth}, {0, 0, 0, depth, 1}, AC_CUDA_ALIGNMENT};
  plain.b = {{1, 1, 1, depth, columns}, {0, 0, 0, 1, product.b.strides[0]}, product.b.alignment};
  plain.y = {{1, 1, 1, rows, columns}, {0, 0, 0, columns, 1}, AC_CUDA_ALIGNMENT};
  return plain;
}

bool run_on_library(AcRun *run, const Narrow &narrow, char *workspace) {
  const Sizes sizes(narrow.conv.product);
  const AcCudaNarrowSpace at = ac_cuda_narrow_space(sizes.rows, sizes.depth, sizes.columns);
  const AcCudaProduct product = library_product(narrow.conv.product);
  int8_t *rows = reinterpret_cast<int8_t *>(workspace);
  uint32_t *totals = reinterpret_cast<uint32_t *>(workspace + at.line_totals);
  void *sums = workspace + at.sums;
  ac_launch(run, total_lines, (int64_t)(sizes.rows + sizes.columns) * AC_WARP, narrow, sizes, rows,
            totals);
  if (!ac_cuda_execute(run, 0, &run->cuda->cublas, &product,
                       {rows, narrow.at.weights, nullptr, nullptr, sums}))
    return false;
  const bool is_wide = finishes_wide(narrow, sizes.columns);
  ac_launch(run, is_wide ? finish_sums<WIDE> : finish_sums<1>,
            sizes.rows * sizes.columns / (is_wide ? WIDE : 1), narrow, sizes, sums, totals);
  return true;
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_prepare_narrow(AcRun *run, int step, const AcCudaNarrowCublas *product,
                            void *workspace, size_t workspace_size) {
  run->step = step;
  if (!suits_library(*product)) return;
  const AcCudaProduct plain = library_product(product->narrow.conv.product);
  const size_t own = (size_t)product->own_bytes;
  ac_cuda_choose(run, 0, &run->cuda->cublas, &plain,
                 {static_cast<char *>(workspace) + own, workspace_size - own});
}

void ac_cuda_narrow_cublas(AcRun *run, const AcCudaNarrowCublas *product,
                           AcCudaNarrowOperands operands, void *workspace) {
  if (!suits_library(*product) ||
      !run_on_library(run, {product->narrow, operands}, static_cast<char *>(workspace)))
    ac_cuda_narrow_codes(run, &product->narrow, operands);
}
