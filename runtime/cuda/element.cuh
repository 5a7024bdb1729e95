// What the kernels share: element types, wide loads and stores, addressing, and the epilogue.
#ifndef ARENAC_RUNTIME_CUDA_ELEMENT_CUH
#define ARENAC_RUNTIME_CUDA_ELEMENT_CUH

#include "runtime/abi/scalar.h"
#include "runtime/cuda/launch.cuh"

namespace arenac {

struct Half {
  AcHalf bits;
  Half() = default;
  AC_DEVICE explicit Half(float x) : bits(ac_to_f16(x)) {}
  AC_DEVICE operator float() const { return ac_from_f16(bits); }
};

struct BFloat {
  AcBFloat bits;
  BFloat() = default;
  AC_DEVICE explicit BFloat(float x) : bits(ac_to_bf16(x)) {}
  AC_DEVICE operator float() const { return ac_from_bf16(bits); }
};

// Calls `body` with a value of the C++ type.
template <typename Body> void with_type(arenac_element_type type, Body body) {
  if (type == ARENAC_FLOAT32) body(float());
  if (type == ARENAC_FLOAT16) body(Half());
  if (type == ARENAC_BFLOAT16) body(BFloat());
}

// Neighbouring elements that move in one instruction.
template <typename T, int Width> struct alignas(sizeof(T) * Width) Pack {
  using Element = T;
  static constexpr int width = Width;
  T at[Width];
};

constexpr int WIDE = 4;

// Calls `body` with a Pack of the type: of WIDE elements, or of one.
template <typename Body> void with_pack(arenac_element_type type, bool wide, Body body) {
  with_type(type, [&](auto element) {
    if (wide) return body(Pack<decltype(element), WIDE>());
    body(Pack<decltype(element), 1>());
  });
}

// Whether an operand is absent, or made of whole aligned packs along `axis`.
inline bool has_packs(arenac_element_type type, const AcCudaTensor &tensor,
                      int axis = AC_CUDA_COLUMN) {
  if (!ac_cuda_present(&tensor)) return true;
  for (int other = 0; other < AC_CUDA_AXES; other++)
    if (other != axis && tensor.strides[other] % WIDE) return false;
  return tensor.strides[axis] == 1 && tensor.extents[axis] % WIDE == 0 &&
         tensor.alignment >= WIDE * ac_cuda_size(type);
}

template <typename P> using Floats = Pack<float, P::width>;

template <typename P> AC_DEVICE Floats<P> load(const void *base, int offset) {
  P pack = *reinterpret_cast<const P *>(static_cast<const typename P::Element *>(base) + offset);
  Floats<P> values;
  AC_UNROLL for (int i = 0; i < P::width; i++) values.at[i] = pack.at[i];
  return values;
}

template <typename P> AC_DEVICE void store(void *base, int offset, Floats<P> values) {
  using T = typename P::Element;
  P pack;
  AC_UNROLL for (int i = 0; i < P::width; i++) pack.at[i] = T(values.at[i]);
  *reinterpret_cast<P *>(static_cast<T *>(base) + offset) = pack;
}

template <typename T> AC_DEVICE float load_one(const void *base, int offset) {
  return static_cast<const T *>(base)[offset];
}

template <typename T> AC_DEVICE void store_one(void *base, int offset, float value) {
  static_cast<T *>(base)[offset] = T(value);
}

template <int Width> AC_DEVICE void add_to(Pack<float, Width> &sums, Pack<float, Width> more) {
  AC_UNROLL for (int i = 0; i < Width; i++) sums.at[i] += more.at[i];
}

template <int Width> AC_DEVICE void scale_by(Pack<float, Width> &values, float factor) {
  AC_UNROLL for (float &value : values.at) value *= factor;
}

__host__ AC_DEVICE int blocks_of(int count, int size) { return (count - 1) / size + 1; }

struct Index {
  int at[AC_CUDA_AXES];
};

// The index at a row-major position among the first `Axes` axes. The others are zero.
template <int Axes> AC_DEVICE Index unravel(const AcCudaTensor &tensor, int position) {
  Index index = {};
  AC_UNROLL for (int axis = Axes - 1; axis > 0; axis--) {
    if (tensor.extents[axis] == 1) continue;
    index.at[axis] = position % tensor.extents[axis];
    position /= tensor.extents[axis];
  }
  index.at[0] = position;
  return index;
}

// The index of the first element of a pack, where packs are counted in row-major order.
template <typename P> AC_DEVICE Index unravel_pack(const AcCudaTensor &tensor, int position) {
  int packs = tensor.extents[AC_CUDA_COLUMN] / P::width;
  Index index = unravel<AC_CUDA_COLUMN>(tensor, position / packs);
  index.at[AC_CUDA_COLUMN] = position % packs * P::width;
  return index;
}

template <typename P> int pack_count(const AcCudaTensor &tensor) {
  return ac_cuda_count(&tensor, AC_CUDA_AXES) / P::width;
}

AC_DEVICE int locate(const AcCudaTensor &tensor, Index index) {
  int offset = 0;
  AC_UNROLL for (int axis = 0; axis < AC_CUDA_AXES; axis++) {
    offset += index.at[axis] * tensor.strides[axis];
  }
  return offset;
}

// Over each `lanes` neighbouring lanes, a power of two. The whole warp must call.
template <typename Combine> AC_DEVICE float combine_lanes(float value, int lanes, Combine combine) {
  for (int mask = lanes / 2; mask > 0; mask /= 2) value = combine(value, ac_warp_xor(value, mask));
  return value;
}

struct Sum {
  AC_DEVICE float operator()(float a, float b) const { return a + b; }
};

struct Largest { // of those that are not NaN
  AC_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// A softmax in the making: the largest score, and the sum of the weights exp(score - top).
struct Weights {
  float top, total;
  // What to multiply by to bring these weights into line with a score that is no smaller.
  AC_DEVICE float factor_for(float larger) const {
    return ac_exp_f32(top - (larger == -INFINITY ? 0 : larger));
  }
  AC_DEVICE Weights with(Weights other) const {
    float larger = fmaxf(top, other.top);
    return {larger, total * factor_for(larger) + other.total * other.factor_for(larger)};
  }
};

__device__ inline float activate(AcActivation activation, float x) {
  float alpha = activation.alpha, beta = activation.beta;
  switch (activation.function) {
  case AC_IDENTITY: break;
  case AC_RELU: return x < 0 ? 0 : x;
  case AC_LEAKY_RELU: return x < 0 ? x * alpha : x;
  case AC_CLAMP: return ac_clamp_f32(x, alpha, beta);
  case AC_SIGMOID: return ac_sigmoid_f32(x);
  case AC_TANH: return ac_tanh_f32(x);
  case AC_SILU: return x * ac_sigmoid_f32(x);
  case AC_GELU: return ac_gelu_f32(x);
  case AC_GELU_TANH: return ac_gelu_tanh_f32(x);
  case AC_HARD_SIGMOID: return ac_clamp_f32(x * alpha + beta, 0, 1);
  case AC_HARD_SWISH: return x * ac_clamp_f32(x + 3, 0, 6) / 6;
  }
  return x;
}

// Adds the bias and the residual to the sums at `index`, and stores their activations.
template <typename P>
AC_DEVICE void finish(const AcCudaProduct &product, const AcCudaOperands &operands, Index index,
                      Floats<P> sums) {
  if (operands.bias) add_to(sums, load<P>(operands.bias, index.at[AC_CUDA_COLUMN]));
  if (operands.residual) add_to(sums, load<P>(operands.residual, locate(product.residual, index)));
  AC_UNROLL for (float &sum : sums.at) sum = activate(product.activation, sum);
  store<P>(operands.y, locate(product.y, index), sums);
}

inline bool epilogue_has_packs(const AcCudaProduct &product) {
  return has_packs(product.type, product.y) && has_packs(product.type, product.bias) &&
         has_packs(product.type, product.residual);
}

} // namespace arenac
#endif
