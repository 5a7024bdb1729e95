// The two factors of a narrow product, as matrices that are never stored. The rows are the result's
// pixels, the columns its channels, and the depth runs over the taps and, within each, the input's
// channels.
#ifndef ARENAC_RUNTIME_CUDA_NARROW_FACTORS_CUH
#define ARENAC_RUNTIME_CUDA_NARROW_FACTORS_CUH

#include "runtime/cuda/narrow.cuh"
#include "runtime/cuda/phases.cuh"

namespace arenac {

// The axis of the weights that counts the input's channels.
inline int inputs_axis(const AcCudaConv &conv) { return conv.transposed ? 0 : AC_CUDA_COLUMN; }

// How many steps of depth can be read at once from both factors, up to `most`.
inline int widest_depth(const AcCudaNarrow &narrow, int most) {
  const AcCudaProduct &product = narrow.conv.product;
  int sizes = product.a.extents[AC_CUDA_COLUMN] / narrow.conv.groups |
              widest_piece(product.a, AC_CUDA_COLUMN, 8 * ac_cuda_size(narrow.x_type), most) |
              widest_piece(product.b, inputs_axis(narrow.conv), narrow.weight_bits, most);
  for (int stride : narrow.matrices.strides) sizes |= stride;
  return sizes & -sizes;
}

// A row of x: its sample, and where its window begins.
struct alignas(16) InputRow {
  int offset, origin[AC_CUDA_SPATIAL];
};

// A step of depth: its channel, and how far its tap is from the window's beginning.
struct Depth {
  bool is_inside;
  int x_offset, shift[AC_CUDA_SPATIAL], weight_offset;
};

// One of the products that a step is made of: a group's share of a phase, or a matrix of a batch.
struct Factors {
  const Narrow &narrow;
  Group group;
  int first_sample = 0, rows, first_weight = 0;

  AC_DEVICE Factors(const Narrow &whole, int number) : narrow(whole) {
    const AcCudaConv &conv = narrow.conv;
    const int inputs = conv.product.a.extents[AC_CUDA_COLUMN] / conv.groups;
    group = {number % conv.groups, inputs, conv.product.y.extents[AC_CUDA_COLUMN] / conv.groups,
             inputs, phase_of(conv, number / conv.groups)};
    rows = conv.product.y.extents[0];
    if (narrow.matrices.alignment) keep_to_matrix(unravel<AC_CUDA_ROW>(conv.product.y, number));
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      group.depth *= group.phase.taps[axis].count;
      rows *= group.phase.outputs[axis].count;
    }
  }

  AC_DEVICE void keep_to_matrix(Index batch) {
    first_sample = batch.at[0];
    rows = 1;
    AC_UNROLL for (int axis = 1; axis < AC_CUDA_ROW; axis++) {
      group.phase.outputs[axis - 1] = {batch.at[axis], 1, 1};
    }
    first_weight = locate(narrow.matrices, batch);
  }

  AC_DEVICE Index pixel(int row) const {
    Index index = point_of(group.phase.outputs, row);
    index.at[0] += first_sample;
    return index;
  }

  AC_DEVICE int channel(int column) const { return group.number * group.outputs + column; }

  AC_DEVICE InputRow input_row(Index pixel) const {
    const AcCudaConv &conv = narrow.conv;
    InputRow row = {pixel.at[0] * conv.product.a.strides[0]};
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      const int output = pixel.at[axis + 1], stride = conv.window.stride[axis];
      row.origin[axis] = conv.transposed ? output / stride : output * stride;
    }
    return row;
  }

  AC_DEVICE Depth depth(int k) const {
    if (k >= group.depth) return {};
    const AcCudaConv &conv = narrow.conv;
    const Series *taps = group.phase.taps;
    Index tap = group.depth == group.inputs
                    ? Index{0, taps[0].first, taps[1].first, taps[2].first, k}
                    : tap_at(group, k);
    const int input = group.number * group.inputs + tap.at[AC_CUDA_COLUMN];
    Depth at = {true, input * conv.product.a.strides[AC_CUDA_COLUMN]};
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      const AcCudaWindow &window = conv.window;
      at.shift[axis] = tap.at[axis + 1] * window.dilation[axis] - window.pad_begin[axis];
      if (conv.transposed)
        at.shift[axis] = (group.phase.outputs[axis].first - at.shift[axis]) / window.stride[axis];
    }
    if (conv.transposed) {
      tap.at[0] = input;
      tap.at[AC_CUDA_COLUMN] = 0;
    }
    at.weight_offset = first_weight + locate(conv.product.b, tap);
    return at;
  }

  // Each of these reads a piece of `count` steps, and gives `outside` past the operand's edges.

  template <typename T>
  AC_DEVICE Chunk read_input(InputRow row, const Depth &at, int count, Chunk outside) const {
    const AcCudaTensor &image = narrow.conv.product.a;
    bool is_inside = at.is_inside;
    unsigned offset = row.offset + at.x_offset;
    AC_UNROLL for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
      const unsigned position = row.origin[axis] + at.shift[axis];
      is_inside &= position < (unsigned)image.extents[axis + 1];
      offset += position * image.strides[axis + 1];
    }
    return is_inside ? read_piece(narrow.at.x, (int)offset, BITS_OF<T>, count) : outside;
  }

  AC_DEVICE Chunk read_weights(int column, const Depth &at, int count, Chunk outside) const {
    const int *strides = narrow.conv.product.b.strides;
    const int line =
        narrow.conv.transposed ? column * strides[AC_CUDA_COLUMN] : channel(column) * strides[0];
    if (!at.is_inside) return outside;
    return read_piece(narrow.at.weights, line + at.weight_offset, narrow.weight_bits, count);
  }
};

// Tensor cores and cuBLASLt get int8 for both factors, so uint8 is flipped. With the codes x and w
// and the zero points p and q all seen that way,
//
//   sum((x - p) * (w - q)) = sum(x * w) - q * sum(x - p) - p * sum(w)
//
// Padding is read as p, which takes it out of the sum.
struct SignedCodes {
  uint32_t x_flip, weight_flip;
  int x_zero;

  AC_DEVICE explicit SignedCodes(const Narrow &narrow)
      : x_flip(narrow.x_type == ARENAC_UINT8 ? TOP_BITS : 0),
        weight_flip(narrow.weight_type == ARENAC_UINT8 && narrow.weight_bits == 8 ? TOP_BITS : 0),
        x_zero(narrow.zero_of_x() - shift_by(x_flip)) {}

  // Four codes as x has them.
  AC_DEVICE uint32_t padding() const { return (x_zero & 0xff) * 0x01010101u ^ x_flip; }

  static AC_DEVICE uint32_t total(Chunk codes, int zero) {
    int sum = -zero * CHUNK_OF<int8_t>;
    AC_UNROLL for (uint32_t word : codes.at) sum = __dp4a((int)word, 0x01010101, sum);
    return sum;
  }

  AC_DEVICE uint32_t correction(const Narrow &narrow, int channel, uint32_t row_total,
                                uint32_t column_total) const {
    return (shift_by(weight_flip) - narrow.zero_of(channel)) * row_total - x_zero * column_total;
  }
};

// Over each `lanes` neighbouring lanes, a power of two. The whole warp must call.
AC_DEVICE uint32_t total_of_lanes(uint32_t total, int lanes) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) total += ac_warp_xor(total, mask);
  return total;
}

} // namespace arenac
#endif
