// Depthwise convolution by narrow weights. As in window.cu, a thread takes a pack of channels at
// one output pixel. Padding stands for zero, so its taps are skipped.
#include "runtime/cuda/narrow_epilogue.cuh"
#include "runtime/cuda/taps.cuh"

namespace arenac {
namespace {

template <int Width> AC_DEVICE Ints<Width> zeros_from(const Narrow &narrow, int channel) {
  Ints<Width> zeros;
  AC_UNROLL for (int i = 0; i < Width; i++) zeros.at[i] = narrow.zero_of(channel + i);
  return zeros;
}

template <int Width> AC_DEVICE Totals<Width> sum_codes(const Narrow &narrow, Index output) {
  const AcCudaConv &conv = narrow.conv;
  const Ints<Width> zeros = zeros_from<Width>(narrow, output.at[AC_CUDA_COLUMN]);
  const int x_zero = narrow.zero_of_x();
  Totals<Width> sums = {};
  walk_window<1>(conv.window, conv.product.a, output, [&](int offset, Index tap) {
    const Ints<Width> x = load_codes<Width>(narrow.x_type, narrow.at.x, offset);
    const Ints<Width> weights = load_codes<Width>(narrow.weight_type, narrow.at.weights,
                                                  locate(conv.product.b, tap), narrow.weight_bits);
    AC_UNROLL for (int i = 0; i < Width; i++) {
      sums.at[i] += (x.at[i] - x_zero) * (weights.at[i] - zeros.at[i]);
    }
  });
  return sums;
}

template <int Width> AC_DEVICE Pack<float, Width> sum_floats(const Narrow &narrow, Index output) {
  const AcCudaConv &conv = narrow.conv;
  const int channel = output.at[AC_CUDA_COLUMN];
  const Ints<Width> zeros = zeros_from<Width>(narrow, channel);
  Pack<float, Width> sums = {};
  walk_window<1>(conv.window, conv.product.a, output, [&](int offset, Index tap) {
    const Pack<float, Width> x = load_floats<Width>(narrow.x_type, narrow.at.x, offset);
    const Chunk piece =
        read_piece(narrow.at.weights, locate(conv.product.b, tap), narrow.weight_bits, Width);
    const Pack<float, Width> weights = centered_weights<Width>(narrow, piece, 0);
    AC_UNROLL for (int i = 0; i < Width; i++) {
      sums.at[i] += x.at[i] * (weights.at[i] - (float)zeros.at[i]);
    }
  });
  AC_UNROLL for (int i = 0; i < Width; i++) sums.at[i] *= narrow.scale_of(channel + i);
  return sums;
}

template <int Width, bool OfCodes>
__global__ void depthwise_narrow(const __grid_constant__ Narrow narrow, int packs) {
  AC_GRID_STRIDE (int, position, packs) {
    const Index output = unravel_pack<Ints<Width>>(narrow.conv.product.y, position);
    const ResultRow row = result_row(narrow, output);
    if constexpr (OfCodes)
      finish_row(narrow, row, output.at[AC_CUDA_COLUMN], sum_codes<Width>(narrow, output));
    else
      finish_row(narrow, row, output.at[AC_CUDA_COLUMN], sum_floats<Width>(narrow, output));
  }
}

template <int Width> void launch_depthwise(AcRun *run, const Narrow &narrow) {
  const int packs = pack_count<Ints<Width>>(narrow.conv.product.y);
  const bool of_codes = ac_cuda_size(narrow.x_type) == 1;
  ac_launch(run, of_codes ? depthwise_narrow<Width, true> : depthwise_narrow<Width, false>, packs,
            narrow, packs);
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_narrow_depthwise(AcRun *run, const AcCudaNarrow *narrow,
                              AcCudaNarrowOperands operands) {
  const AcCudaProduct &product = narrow->conv.product;
  if (finishes_wide(*narrow, narrow->conv.groups) && has_packs(narrow->x_type, product.a) &&
      widest_piece(product.b, 0, narrow->weight_bits, WIDE) == WIDE)
    launch_depthwise<WIDE>(run, {*narrow, operands});
  else
    launch_depthwise<1>(run, {*narrow, operands});
}
