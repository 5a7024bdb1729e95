// One warp's product of two slabs in shared memory: 32 lines each, of 64 bytes of depth.
//
// The sums lie as mma leaves them. Lane t of a quad reads chunk t of a line, whichever depths the
// instruction expects of it. Both factors do, so that only reorders the sum.
#ifndef ARENAC_RUNTIME_CUDA_SLAB_CUH
#define ARENAC_RUNTIME_CUDA_SLAB_CUH

#include "runtime/cuda/mma.cuh"
#include "runtime/cuda/narrow.cuh"

namespace arenac {

constexpr int SLAB_LINES = 32, OCTETS = SLAB_LINES / 8;
using SlabLine = Chunk[QUAD];

template <typename T> constexpr bool IS_CODE = std::is_same_v<T, int8_t>;
template <typename T> using SumOf = std::conditional_t<IS_CODE<T>, uint32_t, float>;

// at[i][j] begins at row 8 * i + lane_line() and column 8 * j + lane_pair().
template <typename T> struct SlabSums { Pair<SumOf<T>> at[OCTETS][OCTETS]; };

// Strict float32 has no tensor cores. Each lane of a quad starts at another chunk, and so bank.
template <typename T>
AC_DEVICE void multiply_by_hand(const SlabLine *rows, const SlabLine *columns, SlabSums<T> &sums) {
  using Elements = Pack<T, CHUNK_OF<T>>;
  AC_UNROLL_BY(1) for (int turn = 0; turn < QUAD; turn++) {
    const int chunk = (turn + (int)threadIdx.x) % QUAD;
    AC_UNROLL for (int j = 0; j < 2 * OCTETS; j++) {
      const Elements b = bits_as<Elements>(columns[j / 2 * 8 + lane_pair() + j % 2][chunk]);
      AC_UNROLL for (int i = 0; i < OCTETS; i++) {
        const Elements a = bits_as<Elements>(rows[8 * i + lane_line()][chunk]);
        SumOf<T> sum = sums.at[i][j / 2].at[j % 2];
        for (int k = 0; k < Elements::width; k++) sum += a.at[k] * b.at[k];
        sums.at[i][j / 2].at[j % 2] = sum;
      }
    }
  }
}

// The registers of mma.m16n8k16 on halves and of mma.m16n8k32 on bytes hold the same lines: a has
// the upper row, the lower, the upper and the lower, and b has the lane's column twice.
template <int Warps, typename T>
AC_DEVICE void multiply_words(T, Pair<float> &upper, Pair<float> &lower, Chunk a,
                              Pair<uint32_t> b) {
  FragmentSums sums = {{upper, lower}};
  mma<Warps>(sums, bits_as<FragmentA<T>>(a), bits_as<FragmentB<T>>(b));
  upper = sums.at[0];
  lower = sums.at[1];
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
template <typename T> constexpr bool HAS_TENSOR_CORES = sizeof(T) < sizeof(float);

template <int Warps>
AC_DEVICE void multiply_words(int8_t, Pair<uint32_t> &upper, Pair<uint32_t> &lower, Chunk a,
                              Pair<uint32_t> b) {
  asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+r"(upper.at[0]), "+r"(upper.at[1]), "+r"(lower.at[0]), "+r"(lower.at[1])
               : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b.at[0]),
                 "r"(b.at[1]));
}
#else
template <typename T> constexpr bool HAS_TENSOR_CORES = sizeof(T) == 2; // mma.cuh stands in
#endif

template <int Warps, typename T>
AC_DEVICE void multiply_on_cores(const SlabLine *rows, const SlabLine *columns, SlabSums<T> &sums) {
  Chunk a[OCTETS], b[OCTETS];
  AC_UNROLL for (int i = 0; i < OCTETS; i++) {
    a[i] = rows[8 * i + lane_line()][threadIdx.x % QUAD];
    b[i] = columns[8 * i + lane_line()][threadIdx.x % QUAD];
  }
  AC_UNROLL for (int word = 0; word < Chunk::width; word += 2) {
    AC_UNROLL for (int i = 0; i < OCTETS; i += 2) {
      const Chunk words = {a[i].at[word], a[i + 1].at[word], a[i].at[word + 1],
                           a[i + 1].at[word + 1]};
      AC_UNROLL for (int j = 0; j < OCTETS; j++) {
        multiply_words<Warps>(T(), sums.at[i][j], sums.at[i + 1][j], words,
                              {b[j].at[word], b[j].at[word + 1]});
      }
    }
  }
}

// `Warps` is the number in the block. The whole warp must call.
template <int Warps, typename T>
AC_DEVICE void multiply_slabs(const SlabLine *rows, const SlabLine *columns, SlabSums<T> &sums) {
  if constexpr (HAS_TENSOR_CORES<T>)
    multiply_on_cores<Warps>(rows, columns, sums);
  else
    multiply_by_hand(rows, columns, sums);
}

} // namespace arenac
#endif
