// Attention of so few queries that a tile of them would be nearly empty, as when a token is
// generated. It is bound by reading the keys and the values, so a block takes one part of those for
// all the queries that share them, in whichever head. See attention.cuh.
//
// The whole block stages a warp's worth of keys and values. Each query then has a warp, whose lanes
// first score a key each, and then sum four columns each.
#ifndef ARENAC_RUNTIME_CUDA_ATTENTION_FEW_CUH
#define ARENAC_RUNTIME_CUDA_ATTENTION_FEW_CUH

#include "runtime/cuda/attention.cuh"

namespace arenac {
namespace few {

constexpr int FEWEST_WARPS = 4, MOST_WARPS = 8; // any without a query only help to stage
constexpr int SLAB = AC_WARP * WIDE;            // the columns that are staged at once
static_assert(SLAB == AC_CUDA_ATTENTION_COLUMNS && AC_CUDA_WARP_KEYS == AC_WARP, "as planned");

// The padding spreads a column over the banks.
using Slab = Strip[AC_WARP][SLAB / WIDE + 1];

struct Shared {
  Slab keys, values;
  Strip queries[MOST_WARPS][SLAB / WIDE];
  float weights[MOST_WARPS][AC_WARP];
};

// Neighbouring heads that have the same keys and values.
struct Group {
  int heads;
  bool has_packs;
};

template <typename T> AC_DEVICE int strips_from(const Matrix<T> &matrix, int first_column) {
  return min(SLAB, matrix.depths - first_column + WIDE - 1) / WIDE;
}

// Zero outside the matrix.
template <typename T>
AC_DEVICE Strip read_strip(const Matrix<T> &matrix, int row, int column, bool is_pack) {
  int line = matrix.line(row);
  if (is_pack && line >= 0) return load<Pack<T, WIDE>>(matrix.data, line + column);
  Strip strip;
  AC_UNROLL for (int i = 0; i < WIDE; i++) strip.at[i] =
      matrix.read(line, matrix.depth(column + i));
  return strip;
}

template <typename T>
AC_DEVICE void stage(Slab &slab, const Matrix<T> &matrix, int first_row, int first_column,
                     bool has_packs) {
  int strips = strips_from(matrix, first_column);
  AC_UNROLL_BY(4) for (int i = (int)threadIdx.x; i < AC_WARP * strips; i += (int)blockDim.x) {
    int row = i / strips, strip = i % strips;
    slab[row][strip] = read_strip(matrix, first_row + row, first_column + strip * WIDE, has_packs);
  }
}

AC_DEVICE float dot(const Strip *a, const Strip *b, int strips) {
  Strip sums = {};
  AC_UNROLL_BY(4) for (int s = 0; s < strips; s++) {
    Strip left = a[s], right = b[s];
    AC_UNROLL for (int i = 0; i < WIDE; i++) sums.at[i] += left.at[i] * right.at[i];
  }
  return sums.at[0] + sums.at[1] + (sums.at[2] + sums.at[3]);
}

AC_DEVICE void add_weighted(Strip &sums, const float (&weights)[AC_WARP], const Slab &values,
                            int strip) {
  AC_UNROLL_BY(8) for (int key = 0; key < AC_WARP; key++) {
    Strip value = values[key][strip];
    scale_by(value, weights[key]);
    add_to(sums, value);
  }
}

// The rows of the tiling are the queries of all the heads of a group.
template <typename T, typename Cache>
__global__ void __launch_bounds__(MOST_WARPS *AC_WARP, AC_ATTENTION_BLOCKS)
    attend_few(AcCudaAttention attention, AttentionOperands operands, Tiling tiling, Group group) {
  Shared &shared = *ac_shared_memory<Shared>();
  add_late_sizes(attention, operands);
  int warp = (int)threadIdx.x / AC_WARP, lane = (int)threadIdx.x % AC_WARP;
  int queries = attention.q.extents[AC_CUDA_ROW];
  Tiling::Place tile = tiling.place();
  bool has_query = tile.row + warp < group.heads * queries;
  int row = has_query ? tile.row + warp : 0;
  Assignment block(attention, operands, tile.batch / operands.parts * group.heads + row / queries,
                   tile.batch % operands.parts, {0, queries}, tile.column);
  Matrix<T> q(attention.q, operands.q, block.index, AC_CUDA_ROW);
  Matrix<Cache> k(attention.k, operands.k, block.index, AC_CUDA_ROW);
  Matrix<Cache> v(attention.v, operands.v, block.index, AC_CUDA_ROW);
  Scales<Cache> k_scale(attention.k_scale, operands.k_scale, block);
  Scales<Cache> v_scale(attention.v_scale, operands.v_scale, block);
  k.lines = v.lines = block.end_key;
  Query<T, AC_WARP> query;
  query.start(attention, block, row % queries);

  Strip sums = {};
  for (int key = block.first_key; key < block.end_key; key += AC_WARP) {
    float product = 0;
    for (int depth = 0; depth == 0 || depth < q.depths; depth += SLAB) {
      __syncthreads();
      stage(shared.keys, k, key, depth, group.has_packs);
      if (depth == 0) stage(shared.values, v, key, block.first_column, group.has_packs);
      if (has_query && (key == block.first_key || q.depths > SLAB))
        shared.queries[warp][lane] = read_strip(q, query.number, depth + lane * WIDE, false);
      __syncthreads();
      if (has_query) product += dot(shared.queries[warp], shared.keys[lane], strips_from(q, depth));
    }
    if (!has_query) continue;
    int own = key + lane;
    float weight[] = {query.score(attention, operands.mask, own, product * k_scale.of(own))};
    scale_by(sums, query.weigh(weight));
    shared.weights[warp][lane] = weight[0] * v_scale.of(own);
    __syncwarp();
    if (lane < strips_from(v, block.first_column))
      add_weighted(sums, shared.weights[warp], shared.values, lane);
  }
  if (!has_query) return;
  query.conclude();
  AC_UNROLL for (int i = 0; i < WIDE; i++) {
    query.put(attention, operands, block, block.first_column + lane * WIDE + i, sums.at[i]);
  }
}

inline Group group_of(const AcCudaAttention &attention) {
  constexpr int HEAD = AC_CUDA_ROW - 1;
  bool is_shared = !attention.k.strides[HEAD] && !attention.v.strides[HEAD];
  arenac_element_type type = ac_cuda_cache_type(&attention);
  return {is_shared ? attention.y.extents[HEAD] : 1,
          has_packs(type, attention.k) && has_packs(type, attention.v)};
}

} // namespace few

template <typename T, typename Cache>
void attend_few_queries(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  static_assert(sizeof(few::Shared) <= AC_PLAIN_SHARED_BYTES, "the slabs are too large");
  few::Group group = few::group_of(attention);
  int rows = group.heads * attention.y.extents[AC_CUDA_ROW];
  int warps = rows <= few::FEWEST_WARPS ? few::FEWEST_WARPS : few::MOST_WARPS;
  Tiling tiling(rows, attention.y.extents[AC_CUDA_COLUMN], warps, few::SLAB);
  int groups = ac_cuda_count(&attention.y, AC_CUDA_ROW) / group.heads;
  ac_launch_shared(run, few::attend_few<T, Cache>, tiling.blocks(groups) * operands.parts,
                   warps * AC_WARP, sizeof(few::Shared), attention, operands, tiling, group);
}

} // namespace arenac
#endif
