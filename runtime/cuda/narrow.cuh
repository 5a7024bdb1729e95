// Reading narrow operands: codes and halves, and their scales and zero points.
#ifndef ARENAC_RUNTIME_CUDA_NARROW_CUH
#define ARENAC_RUNTIME_CUDA_NARROW_CUH

#include <type_traits>

#include "runtime/cuda/element.cuh"
#include "runtime/cuda/narrow_steps.h"

namespace arenac {

// The most that one instruction moves. Fewer elements lie from its lowest bit, with zeros after.
using Chunk = Pack<uint32_t, 4>;
constexpr int CHUNK_BITS = 128;
template <typename T> constexpr int CHUNK_OF = sizeof(Chunk) / sizeof(T);

template <typename To, typename From> AC_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes must agree");
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// How many neighbours along `axis` may be read at once, from any multiple of that number. It is a
// power of two, up to `most`.
inline int widest_piece(const AcCudaTensor &tensor, int axis, int bits, int most) {
  if (!ac_cuda_present(&tensor)) return most;
  if (tensor.strides[axis] != 1) return 1;
  int sizes = most | tensor.extents[axis] | tensor.alignment * 8 / bits;
  for (int other = 0; other < AC_CUDA_AXES; other++)
    if (other != axis) sizes |= tensor.strides[other];
  return sizes & -sizes;
}

// Such a piece of `count` elements.
AC_DEVICE Chunk read_piece(const void *base, int offset, int bits, int count) {
  const uint8_t *at = static_cast<const uint8_t *>(base) + ((int64_t)offset * bits >> 3);
  const int size = bits * count;
  if (size == CHUNK_BITS) return *reinterpret_cast<const Chunk *>(at);
  if (size == 64) {
    Pack<uint32_t, 2> pair = *reinterpret_cast<const Pack<uint32_t, 2> *>(at);
    return {pair.at[0], pair.at[1]};
  }
  if (size == 32) return {*reinterpret_cast<const uint32_t *>(at)};
  if (size == 16) return {*reinterpret_cast<const uint16_t *>(at)};
  return {size == 8 ? *at : *at >> (offset & 1) * 4 & 15u};
}

template <int Bits> AC_DEVICE uint32_t field_of(Chunk chunk, int i) {
  return chunk.at[i * Bits / 32] >> i * Bits % 32 & ((1u << Bits) - 1);
}

// Flipping each byte's top bit turns int8 into uint8 and back, and moves the code by 128.
constexpr uint32_t TOP_BITS = 0x80808080;
AC_DEVICE Chunk flipped(Chunk chunk, uint32_t bits) {
  AC_UNROLL for (uint32_t &word : chunk.at) word ^= bits;
  return chunk;
}

// Operands whose type is known only from the description

template <int Width> using Ints = Pack<int32_t, Width>;

template <int Width>
AC_DEVICE Ints<Width> load_codes(arenac_element_type type, const void *base, int offset,
                                 int bits = 8) {
  const Chunk piece = read_piece(base, offset, bits, Width);
  Ints<Width> codes;
  AC_UNROLL for (int i = 0; i < Width; i++) {
    const int32_t code = bits == 4 ? field_of<4>(piece, i) : field_of<8>(piece, i);
    codes.at[i] = type == ARENAC_INT8 ? (int8_t)code : code;
  }
  return codes;
}

template <int Width>
AC_DEVICE Pack<float, Width> load_floats(arenac_element_type type, const void *base, int offset) {
  if (type == ARENAC_FLOAT32) return load<Pack<float, Width>>(base, offset);
  if (type == ARENAC_FLOAT16) return load<Pack<Half, Width>>(base, offset);
  return load<Pack<BFloat, Width>>(base, offset);
}

AC_DEVICE int locate_parameter(const AcCudaTensor &tensor, int block, int column) {
  return block * tensor.strides[AC_CUDA_ROW] + column * tensor.strides[AC_CUDA_COLUMN];
}

// A description with its operands' addresses, as the kernels take them.
struct Narrow : AcCudaNarrow {
  AcCudaNarrowOperands at;

  AC_DEVICE int block_of(int k) const { return block ? k / block : 0; }
  AC_DEVICE int zero_of_x() const {
    return at.x_zero ? load_codes<1>(x_type, at.x_zero, 0).at[0] : input_zero;
  }
  AC_DEVICE int zero_of(int column, int in_block = 0) const {
    if (!at.zero) return weight_zero;
    return load_codes<1>(weight_type, at.zero, locate_parameter(zero, in_block, column)).at[0];
  }
  AC_DEVICE float scale_of(int column, int in_block = 0) const {
    if (!at.scale) return 1;
    return load_floats<1>(scale_type, at.scale, locate_parameter(scale, in_block, column)).at[0];
  }
};

// Weights as floats

template <int Bits> struct Codes {};
template <typename W> constexpr int BITS_OF = 8 * sizeof(W);
template <int Bits> constexpr int BITS_OF<Codes<Bits>> = Bits;

// An unsigned code less its zero point. Converting an integer is slow, so the code stays where it
// lies in its half of a word, under the exponent that makes its lowest bit worth one.
template <int Bits> AC_DEVICE float weight_at(Codes<Bits>, Chunk chunk, int i, float zero) {
  const int place = i * Bits % 16;
  const uint32_t half_word = chunk.at[i * Bits / 32] >> (i * Bits % 32 - place);
  const uint32_t exponent = (uint32_t)(127 + 23 - place) << 23, mask = ((1u << Bits) - 1) << place;
  return ac_float_of((half_word & mask) | exponent) - (ac_float_of(exponent) + zero);
}

template <typename W> AC_DEVICE float weight_at(W, Chunk chunk, int i, float) {
  return bits_as<W>((uint16_t)field_of<16>(chunk, i));
}

// What makes the weights' codes unsigned, and what it adds to each.
AC_DEVICE uint32_t unsigning_flip(const Narrow &narrow) {
  return narrow.weight_type == ARENAC_INT8 ? TOP_BITS : 0;
}
AC_DEVICE int shift_by(uint32_t flip) { return (int)(flip & 0xff); }

// The first few weights of a piece: halves, or else codes less a zero point.
template <int Count>
AC_DEVICE Pack<float, Count> centered_weights(const Narrow &narrow, Chunk piece, int zero) {
  const uint32_t flip = unsigning_flip(narrow);
  auto read_as = [&](auto kind) {
    Pack<float, Count> weights;
    AC_UNROLL for (int i = 0; i < Count; i++) {
      weights.at[i] = weight_at(kind, flipped(piece, flip), i, (float)(zero + shift_by(flip)));
    }
    return weights;
  };
  if (narrow.weight_bits == 4) return read_as(Codes<4>());
  if (narrow.weight_bits == 8) return read_as(Codes<8>());
  return narrow.weight_type == ARENAC_FLOAT16 ? read_as(Half()) : read_as(BFloat());
}

// Launches the kernel for up to AC_THIN_ROWS rows of floats. False if the product is not for it.
bool launch_thin_narrow(AcRun *run, const Narrow &narrow);

} // namespace arenac
#endif
