// Attention of so few queries that a tile of them would be nearly empty, as when a token is
// generated. It is bound by reading the keys and the values, so a warp takes one query past one
// part of them, with its lanes across each row. See attention.cuh.
#include "runtime/cuda/attention.cuh"

namespace arenac {
namespace {

constexpr int KEYS = 8; // whose loads are in flight together
constexpr int SUMS = AC_CUDA_ATTENTION_COLUMNS / AC_WARP;

template <typename T>
__global__ void __launch_bounds__(AC_WARP)
    attend_few(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  Assignment block(attention, operands, tiling);
  Matrix<T> q(attention.q, operands.q, block.index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, block.index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, block.index, AC_CUDA_ROW);
  k.lines = v.lines = block.end_key;
  int lane = (int)threadIdx.x, first_column = block.first_column + lane;
  Query<T, 1> query; // every lane has all of it
  query.start(attention, block, 0);

  Pack<float, SUMS> sums = {};
  for (int key = block.first_key; key < block.end_key; key += KEYS) {
    float scores[KEYS] = {};
    for (int d = lane; d < q.depths; d += AC_WARP) {
      float own = q.read(q.line(query.number), q.depth(d));
      AC_UNROLL for (int i = 0; i < KEYS; i++) scores[i] +=
          own * k.read(k.line(key + i), k.depth(d));
    }
    AC_UNROLL for (int i = 0; i < KEYS; i++) {
      scores[i] =
          query.score(attention, operands.mask, key + i, combine_lanes(scores[i], AC_WARP, Sum()));
    }
    scale_by(sums, query.weigh(scores));
    AC_UNROLL for (int j = 0; j < SUMS; j++) {
      int column = v.depth(first_column + j * AC_WARP);
      AC_UNROLL for (int i = 0; i < KEYS; i++) sums.at[j] +=
          scores[i] * v.read(v.line(key + i), column);
    }
  }
  __syncwarp(); // the result may replace the query
  AC_UNROLL for (int j = 0; j < SUMS; j++) {
    query.put(attention, operands, block, first_column + j * AC_WARP, sums.at[j]);
  }
}

} // namespace

bool attend_few_queries(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  if (attention.y.extents[AC_CUDA_ROW] > AC_CUDA_FEW_QUERIES) return false;
  AttentionTiling tiling(attention, operands, 1, AC_CUDA_ATTENTION_COLUMNS);
  with_type(attention.type, [&](auto element) {
    ac_launch_blocks(run, attend_few<decltype(element)>, tiling.count, AC_WARP, attention, operands,
                     Tiling(tiling));
  });
  return true;
}

} // namespace arenac
