// One warp's multiply-add on tensor cores: sums [16 x 8] += a [16 x depth] times b [depth x 8],
// with float32 sums. Half precision has a depth of 16, and is spread over the lanes' registers as
// the PTX manual lays out for mma.m16n8k16. Floats have a depth of 8, and are rounded to TF32.
// Cards before sm_80, and the emulator, do it by hand.
#ifndef ARENAC_RUNTIME_CUDA_MMA_CUH
#define ARENAC_RUNTIME_CUDA_MMA_CUH

#include "runtime/cuda/element.cuh"

namespace arenac {

constexpr int MMA_ROWS = 16, MMA_COLUMNS = 8;
template <typename T> constexpr int MMA_DEPTH = sizeof(T) == sizeof(float) ? 8 : 16;
template <typename T> constexpr int MMA_OCTETS = MMA_DEPTH<T> / 8;
constexpr int QUAD = 4; // the neighbouring lanes that share a row

// A lane holds pairs of neighbouring elements, which begin at lane_pair() in line lane_line().
AC_DEVICE int lane_line() { return (int)threadIdx.x % AC_WARP / QUAD; }
AC_DEVICE int lane_pair() { return (int)threadIdx.x % QUAD * 2; }

template <typename T> using Pair = Pack<T, 2>;

template <typename T> struct FragmentA {
  Pair<T> at[MMA_OCTETS<T>][2]; // 8 further in depth, 8 rows further down
};
template <typename T> struct FragmentB {
  Pair<T> at[MMA_OCTETS<T>]; // 8 further in depth; its lines are columns
};
struct FragmentSums {
  Pair<float> at[2]; // 8 rows further down
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

template <typename T> AC_DEVICE unsigned word_of(Pair<T> pair) {
  unsigned word;
  memcpy(&word, &pair, sizeof word);
  return word;
}

#define AC_DEFINE_MMA(T, name)                                                                     \
  template <int Warps>                                                                             \
  AC_DEVICE void mma(FragmentSums &sums, const FragmentA<T> &a, const FragmentB<T> &b) {           \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 "                    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(sums.at[0].at[0]), "+f"(sums.at[0].at[1]), "+f"(sums.at[1].at[0]),         \
                   "+f"(sums.at[1].at[1])                                                          \
                 : "r"(word_of(a.at[0][0])), "r"(word_of(a.at[0][1])), "r"(word_of(a.at[1][0])),   \
                   "r"(word_of(a.at[1][1])), "r"(word_of(b.at[0])), "r"(word_of(b.at[1])));        \
  }
AC_DEFINE_MMA(Half, "f16")
AC_DEFINE_MMA(BFloat, "bf16")
#undef AC_DEFINE_MMA

AC_DEVICE unsigned tf32_of(float x) {
  unsigned word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(x));
  return word;
}

// For mma.m16n8k8, lane t of a quad holds depths t and t + 4. It gets 2t and 2t + 1 of both
// operands instead, which only reorders the sum, and keeps to the pairs that all else lies in.
template <int Warps>
AC_DEVICE void mma(FragmentSums &sums, const FragmentA<float> &a, const FragmentB<float> &b) {
  const Pair<float> &upper = a.at[0][0], &lower = a.at[0][1];
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums.at[0].at[0]), "+f"(sums.at[0].at[1]), "+f"(sums.at[1].at[0]),
                 "+f"(sums.at[1].at[1])
               : "r"(tf32_of(upper.at[0])), "r"(tf32_of(lower.at[0])), "r"(tf32_of(upper.at[1])),
                 "r"(tf32_of(lower.at[1])), "r"(tf32_of(b.at[0].at[0])),
                 "r"(tf32_of(b.at[0].at[1])));
}

#else

// To ten bits of mantissa, with ties away from zero. That leaves half precision as it is.
AC_DEVICE float rounded_to_tf32(float x) {
  return x != x ? x : __uint_as_float((__float_as_uint(x) + 0x1000) & ~0x1fffu);
}

template <int Warps, typename T>
__device__ __attribute__((noinline)) void mma(FragmentSums &sums, const FragmentA<T> &a,
                                              const FragmentB<T> &b) {
  __shared__ float lines[Warps][MMA_ROWS + MMA_COLUMNS][MMA_DEPTH<T>];
  auto *rows = lines[threadIdx.x / AC_WARP], *columns = rows + MMA_ROWS;
  int line = lane_line(), pair = lane_pair();
  for (int deep = 0; deep < MMA_OCTETS<T>; deep++)
    for (int i = 0, k = 8 * deep + pair; i < 2; i++, k++) {
      rows[line][k] = rounded_to_tf32(a.at[deep][0].at[i]);
      rows[line + 8][k] = rounded_to_tf32(a.at[deep][1].at[i]);
      columns[line][k] = rounded_to_tf32(b.at[deep].at[i]);
    }
  __syncwarp();
  FragmentSums more = sums;
  for (int k = 0; k < MMA_DEPTH<T>; k++) {
    AC_UNROLL for (int i = 0; i < 4; i++) {
      more.at[i / 2].at[i % 2] += rows[line + i / 2 * 8][k] * columns[pair + i % 2][k];
    }
  }
  sums = more;
  __syncwarp();
}

#endif

} // namespace arenac
#endif
