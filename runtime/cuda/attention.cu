// Attention that never holds the score matrix. A block takes a tile of queries past all the keys, a
// tile at a time, and keeps for each query the largest score so far, the sum of the weights and the
// weighted values. When a larger score turns up, the sums are scaled down to match.
#include "runtime/cuda/tile.cuh"

namespace arenac {
namespace {

constexpr int QUERIES = AC_ATTENTION_QUERIES, KEYS = TILE_COLUMNS;
constexpr int THREADS = tile_threads(QUERIES);

struct Operands {
  const void *q, *k, *v, *mask;
  void *y;
};

// The score at `index` as softmax sees it, from the product of its query and key.
template <typename T>
AC_DEVICE float score_of(const AcCudaAttention &attention, const void *mask, Index index,
                         float product) {
  int query = index.at[AC_CUDA_ROW], key = index.at[AC_CUDA_COLUMN];
  if (query >= attention.q.extents[AC_CUDA_ROW] || key >= attention.k.extents[AC_CUDA_ROW] ||
      (attention.causal && key > query))
    return -INFINITY;
  float score = product * attention.scale;
  if (!mask) return score;
  int offset = locate(attention.mask, index);
  if (!attention.mask_is_bool) return score + load_one<T>(mask, offset);
  return static_cast<const uint8_t *>(mask)[offset] ? score : score - INFINITY;
}

// One query's progress. Each of the lanes that share it has its own part of the total.
struct Query {
  float top = -INFINITY, total = 0;

  // Turns scores into weights, and returns the factor that brings earlier sums into line with them.
  AC_DEVICE float weigh(Strip &scores) {
    float largest = top;
    AC_UNROLL for (float score : scores.at) largest = fmaxf(largest, score);
    largest = combine_lanes(largest, ROW_LANES, Largest());
    float base = largest == -INFINITY ? 0 : largest, factor = ac_exp_f32(top - base);
    top = largest;
    total *= factor;
    AC_UNROLL for (float &score : scores.at) total += score = ac_exp_f32(score - base);
    return factor;
  }
};

template <typename T>
AC_DEVICE void stage_values(Stage<KEYS, TILE_COLUMNS> &stage, const Matrix<T> &v, int first_key,
                            int first_column) {
  int column = (int)threadIdx.x % TILE_COLUMNS, line = v.line(first_column + column);
  AC_UNROLL for (int i = 0; i < KEYS; i += THREADS / TILE_COLUMNS) {
    int key = i + (int)threadIdx.x / TILE_COLUMNS;
    stage.at(key, column) = v.read(line, v.depth(first_key + key));
  }
}

// A block covers `Panels` tiles' worth of v's columns.
template <typename T, int Panels>
__global__ void __launch_bounds__(THREADS)
    attend(AcCudaAttention attention, Operands operands, Tiling tiling) {
  static_assert(THREADS % TILE_COLUMNS == 0, "a block stages whole rows of values");
  __shared__ Stages<QUERIES> stages;
  __shared__ Stage<KEYS, QUERIES> weights;
  __shared__ Stage<KEYS, TILE_COLUMNS> values;

  Tiling::Place tile = tiling.place();
  Index index = unravel<AC_CUDA_ROW>(attention.y, tile.batch);
  Matrix<T> q(attention.q, operands.q, index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, index, AC_CUDA_COLUMN);
  int keys = attention.causal && tile.row + QUERIES < k.lines ? tile.row + QUERIES : k.lines;
  Query queries[PATCH];
  Patch sums[Panels] = {};

  for (int first_key = 0; first_key < keys; first_key += KEYS) {
    Patch scores = multiply_tile(stages, q, tile.row, k, first_key, q.depths);
    AC_UNROLL for (int i = 0; i < PATCH; i++) {
      Strip &row = scores.rows[i];
      index.at[AC_CUDA_ROW] = tile.row + patch_row() + i;
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        index.at[AC_CUDA_COLUMN] = first_key + patch_column() + j;
        row.at[j] = score_of<T>(attention, operands.mask, index, row.at[j]);
      }
      float factor = queries[i].weigh(row);
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        weights.at(patch_column() + j, patch_row() + i) = row.at[j];
        AC_UNROLL for (Patch &panel : sums) panel.rows[i].at[j] *= factor;
      }
    }
    AC_UNROLL for (int panel = 0; panel < Panels; panel++) {
      if (panel > 0) __syncthreads();
      stage_values(values, v, first_key, tile.column + panel * TILE_COLUMNS);
      __syncthreads();
      multiply_stages(weights, values, sums[panel]);
    }
  }

  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    float total = combine_lanes(queries[i].total, ROW_LANES, Sum());
    bool blank = attention.zero_nan && !(total > 0);
    index.at[AC_CUDA_ROW] = tile.row + patch_row() + i;
    AC_UNROLL for (int j = 0; j < Panels * PATCH; j++) {
      int column = tile.column + j / PATCH * TILE_COLUMNS + patch_column() + j % PATCH;
      index.at[AC_CUDA_COLUMN] = column;
      if (index.at[AC_CUDA_ROW] < q.lines && column < v.lines)
        store_one<T>(operands.y, locate(attention.y, index),
                     blank ? 0 : sums[j / PATCH].rows[i].at[j % PATCH] / total);
    }
  }
}

template <int Panels> void launch(AcRun *run, const AcCudaAttention &attention, Operands operands) {
  const AcCudaTensor &y = attention.y;
  Tiling tiling(y.extents[AC_CUDA_ROW], y.extents[AC_CUDA_COLUMN], QUERIES, Panels * TILE_COLUMNS);
  int64_t blocks = tiling.blocks(ac_cuda_count(&y, AC_CUDA_ROW));
  with_type(attention.type, [&](auto element) {
    ac_launch_blocks(run, attend<decltype(element), Panels>, blocks, THREADS, attention, operands,
                     tiling);
  });
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_attention(AcRun *run, const AcCudaAttention *attention, const void *q, const void *k,
                       const void *v, const void *mask, void *y) {
  if (attention->y.extents[AC_CUDA_COLUMN] <= TILE_COLUMNS)
    launch<1>(run, *attention, {q, k, v, mask, y});
  else
    launch<AC_CUDA_ATTENTION_COLUMNS / TILE_COLUMNS>(run, *attention, {q, k, v, mask, y});
}
