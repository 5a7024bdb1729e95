// Attention that never holds the score matrix. A block takes a tile of queries past all the keys, a
// tile at a time, and keeps for each query the largest score so far, the sum of the weights and the
// weighted values. When a larger score turns up, the sums are scaled down to match.
//
// This is what the two kernels share: one in float32 arithmetic, and one on tensor cores.
#ifndef ARENAC_RUNTIME_CUDA_ATTENTION_CUH
#define ARENAC_RUNTIME_CUDA_ATTENTION_CUH

#include "runtime/cuda/tile.cuh"

namespace arenac {

struct AttentionOperands {
  const void *q, *k, *v, *mask;
  void *y;
};

// False, with nothing done, unless the operands are half precision, aligned and narrow enough.
bool attend_on_tensor_cores(AcRun *run, const AcCudaAttention &attention,
                            AttentionOperands operands);

// How many keys the queries before `end_query` see.
AC_DEVICE int visible_keys(const AcCudaAttention &attention, int end_query) {
  int keys = attention.k.extents[AC_CUDA_ROW];
  return attention.causal && end_query < keys ? end_query : keys;
}

// One query's progress. `Lanes` neighbouring lanes share it, each with its own part of the total.
template <typename T, int Lanes> struct Query {
  int keys, mask_row; // how many it sees, and where their mask begins
  float top = -INFINITY, total = 0;

  // The last axis of `index` is zero. A query past the end sees nothing.
  AC_DEVICE void start(const AcCudaAttention &attention, Index index) {
    bool exists = index.at[AC_CUDA_ROW] < attention.q.extents[AC_CUDA_ROW];
    keys = exists ? visible_keys(attention, index.at[AC_CUDA_ROW] + 1) : 0;
    mask_row = exists ? locate(attention.mask, index) : 0;
  }

  // What softmax sees, from the product of the query and a key.
  AC_DEVICE float score(const AcCudaAttention &attention, const void *mask, int key,
                        float product) const {
    if (key >= keys) return -INFINITY;
    float scaled = product * attention.scale;
    if (!mask) return scaled;
    int offset = mask_row + key * attention.mask.strides[AC_CUDA_COLUMN];
    if (!attention.mask_is_bool) return scaled + load_one<T>(mask, offset);
    return static_cast<const uint8_t *>(mask)[offset] ? scaled : scaled - INFINITY;
  }

  // Turns scores into weights, and returns the factor that brings earlier sums into line with them.
  template <int Count> AC_DEVICE float weigh(float (&scores)[Count]) {
    float largest = top;
    AC_UNROLL for (float each : scores) largest = fmaxf(largest, each);
    largest = combine_lanes(largest, Lanes, Largest());
    float base = largest == -INFINITY ? 0 : largest, factor = ac_exp_f32(top - base);
    top = largest;
    total *= factor;
    AC_UNROLL for (float &each : scores) total += each = ac_exp_f32(each - base);
    return factor;
  }

  // After the last key. The whole warp must call.
  AC_DEVICE void conclude() { total = combine_lanes(total, Lanes, Sum()); }
  AC_DEVICE float result(const AcCudaAttention &attention, float weighted_sum) const {
    return attention.zero_nan && !(total > 0) ? 0 : weighted_sum / total;
  }
};

} // namespace arenac
#endif
