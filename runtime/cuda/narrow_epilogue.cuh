// What becomes of a narrow product's sums. Those of codes give the very bits of the decomposition.
#ifndef ARENAC_RUNTIME_CUDA_NARROW_EPILOGUE_CUH
#define ARENAC_RUNTIME_CUDA_NARROW_EPILOGUE_CUH

#include "runtime/cuda/narrow.cuh"

namespace arenac {

// Where a row of results begins.
struct ResultRow {
  int y, residual;
};

AC_DEVICE ResultRow result_row(const Narrow &narrow, Index pixel) {
  pixel.at[AC_CUDA_COLUMN] = 0;
  return {locate(narrow.conv.product.y, pixel), locate(narrow.conv.product.residual, pixel)};
}

// Whether WIDE columns can be finished at once, where the columns come in groups of `group`.
inline bool finishes_wide(const AcCudaNarrow &narrow, int group) {
  const AcCudaProduct &product = narrow.conv.product;
  const bool has_codes = ac_cuda_size(product.type) == 1;
  return group % WIDE == 0 && has_packs(product.type, product.y) &&
         has_packs(product.type, product.residual) &&
         has_packs(has_codes ? ARENAC_INT32 : product.type, product.bias);
}

template <int Width>
AC_DEVICE void finish_row(const Narrow &narrow, ResultRow row, int column,
                          Pack<float, Width> sums) {
  const AcCudaProduct &product = narrow.conv.product;
  const AcCudaNarrowOperands &at = narrow.at;
  if (at.bias) add_to(sums, load_floats<Width>(product.type, at.bias, column));
  if (at.residual)
    add_to(sums, load_floats<Width>(product.type, at.residual, row.residual + column));
  AC_UNROLL for (float &sum : sums.at) sum = activate(product.activation, sum);
  if (product.type == ARENAC_FLOAT32) store<Pack<float, Width>>(at.y, row.y + column, sums);
  if (product.type == ARENAC_FLOAT16) store<Pack<Half, Width>>(at.y, row.y + column, sums);
  if (product.type == ARENAC_BFLOAT16) store<Pack<BFloat, Width>>(at.y, row.y + column, sums);
}

// Sums of integers wrap around, so their order never matters.
template <int Width> using Totals = Pack<uint32_t, Width>;

template <int Width> AC_DEVICE void add_to(Totals<Width> &sums, Totals<Width> more) {
  AC_UNROLL for (int i = 0; i < Width; i++) sums.at[i] += more.at[i];
}

template <int Width> AC_DEVICE Totals<Width> load_totals(const void *base, int offset) {
  return *reinterpret_cast<const Totals<Width> *>(static_cast<const uint32_t *>(base) + offset);
}

AC_DEVICE int32_t requantize(uint32_t sum, float factor, AcCodes codes) {
  return min(max(ac_rescale((int32_t)sum, ac_bits_of(factor)) + codes.zero, codes.low), codes.high);
}

template <int Width>
AC_DEVICE void finish_as_floats(const Narrow &narrow, ResultRow row, int column,
                                Totals<Width> sums) {
  const float x_scale = narrow.at.x_scale ? load_one<float>(narrow.at.x_scale, 0) : 1;
  Pack<float, Width> numbers;
  AC_UNROLL for (int i = 0; i < Width; i++) {
    // The intrinsic is never fused with the addition of the bias.
    numbers.at[i] = __fmul_rn((float)(int32_t)sums.at[i], x_scale * narrow.scale_of(column + i));
  }
  finish_row(narrow, row, column, numbers);
}

template <int Width>
AC_DEVICE void finish_as_codes(const Narrow &narrow, ResultRow row, int column,
                               Totals<Width> sums) {
  const AcCudaNarrowOperands &at = narrow.at;
  const AcCodeSum &sum = narrow.sum;
  Ints<Width> residual = {};
  if (at.residual)
    residual = load_codes<Width>(narrow.conv.product.type, at.residual, row.residual + column);
  Pack<uint8_t, Width> codes;
  AC_UNROLL for (int i = 0; i < Width; i++) {
    int32_t code = requantize(sums.at[i], narrow.scale_of(column + i), narrow.codes);
    if (at.residual)
      code = requantize(code * sum.weights[0] + residual.at[i] * sum.weights[1] + sum.offset,
                        sum.factor, sum.codes);
    codes.at[i] = (uint8_t)code;
  }
  *reinterpret_cast<decltype(codes) *>(static_cast<uint8_t *>(at.y) + row.y + column) = codes;
}

template <int Width>
AC_DEVICE void finish_row(const Narrow &narrow, ResultRow row, int column, Totals<Width> sums) {
  const arenac_element_type type = narrow.conv.product.type;
  const AcCudaNarrowOperands &at = narrow.at;
  if (type == ARENAC_FLOAT32) return finish_as_floats(narrow, row, column, sums);
  if (at.bias) add_to(sums, load_totals<Width>(at.bias, column));
  if (type != ARENAC_INT32) return finish_as_codes(narrow, row, column, sums);
  if (at.residual) add_to(sums, load_totals<Width>(at.residual, row.residual + column));
  *reinterpret_cast<Totals<Width> *>(static_cast<uint32_t *>(at.y) + row.y + column) = sums;
}

} // namespace arenac
#endif
