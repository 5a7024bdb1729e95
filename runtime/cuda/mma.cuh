// One warp's multiply-add on tensor cores: sums [16 x 8] += a [16 x 16] times b [16 x 8], with half
// precision operands and float32 sums. The operands are spread over the lanes' registers as the PTX
// manual lays out for mma.m16n8k16. Cards before sm_80, and the emulator, do it by hand.
#ifndef ARENAC_RUNTIME_CUDA_MMA_CUH
#define ARENAC_RUNTIME_CUDA_MMA_CUH

#include "runtime/cuda/element.cuh"

namespace arenac {

constexpr int MMA_ROWS = 16, MMA_COLUMNS = 8, MMA_DEPTH = 16;
constexpr int QUAD = 4; // the neighbouring lanes that share a row

// A lane holds pairs of neighbouring elements, which begin at lane_pair() in line lane_line().
AC_DEVICE int lane_line() { return (int)threadIdx.x % AC_WARP / QUAD; }
AC_DEVICE int lane_pair() { return (int)threadIdx.x % QUAD * 2; }

template <typename T> using Pair = Pack<T, 2>;

template <typename T> struct FragmentA {
  Pair<T> at[2][2]; // 8 further in depth, 8 rows further down
};
template <typename T> struct FragmentB {
  Pair<T> at[2]; // 8 further in depth; its lines are columns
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

#else

template <int Warps, typename T>
__device__ __attribute__((noinline)) void mma(FragmentSums &sums, const FragmentA<T> &a,
                                              const FragmentB<T> &b) {
  __shared__ float lines[Warps][MMA_ROWS + MMA_COLUMNS][MMA_DEPTH];
  auto *rows = lines[threadIdx.x / AC_WARP], *columns = rows + MMA_ROWS;
  int line = lane_line(), pair = lane_pair();
  for (int deep = 0; deep < 2; deep++)
    for (int i = 0, k = 8 * deep + pair; i < 2; i++, k++) {
      rows[line][k] = a.at[deep][0].at[i];
      rows[line + 8][k] = a.at[deep][1].at[i];
      columns[line][k] = b.at[deep].at[i];
    }
  __syncwarp();
  FragmentSums more = sums;
  for (int k = 0; k < MMA_DEPTH; k++) {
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
