// Attention in float32 arithmetic, for any type, strides and widths. See attention.cuh.
#include "runtime/cuda/attention.cuh"

namespace arenac {
namespace {

constexpr int QUERIES = AC_ATTENTION_QUERIES, KEYS = TILE_COLUMNS;
constexpr int THREADS = tile_threads(QUERIES);

template <typename T>
AC_DEVICE void stage_values(Stage<KEYS, TILE_COLUMNS> &stage, const Matrix<T> &v, int first_key,
                            int first_column) {
  int column = (int)threadIdx.x % TILE_COLUMNS, line = v.line(first_column + column);
  AC_UNROLL_BY(8) for (int i = 0; i < KEYS; i += THREADS / TILE_COLUMNS) {
    int key = i + (int)threadIdx.x / TILE_COLUMNS;
    stage.at(key, column) = v.read(line, v.depth(first_key + key));
  }
}

// The weights of a patch become the left operand of a product whose depth is the keys.
AC_DEVICE void stage_weights(Stage<KEYS, QUERIES> &stage, const Patch &weights) {
  AC_UNROLL for (int j = 0; j < PATCH; j++) {
    Strip strip;
    AC_UNROLL for (int i = 0; i < PATCH; i++) strip.at[i] = weights.rows[i].at[j];
    stage.strips[patch_column() + j][patch_row() / PATCH] = strip;
  }
}

// A block covers `Panels` tiles' worth of v's columns.
template <typename T, int Panels>
__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    attend(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  static_assert(THREADS % TILE_COLUMNS == 0, "a block stages whole rows of values");
  __shared__ Stages<QUERIES> stages;
  __shared__ Stage<KEYS, QUERIES> weights;
  __shared__ Stage<KEYS, TILE_COLUMNS> values;

  Tiling::Place tile = tiling.place();
  Index index = unravel<AC_CUDA_ROW>(attention.y, tile.batch);
  Matrix<T> q(attention.q, operands.q, index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, index, AC_CUDA_COLUMN);
  Query<T, ROW_LANES> queries[PATCH];
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    index.at[AC_CUDA_ROW] = tile.row + patch_row() + i;
    queries[i].start(attention, index);
  }

  Patch sums[Panels] = {};
  for (int key = 0; key < visible_keys(attention, tile.row + QUERIES); key += KEYS) {
    Patch scores = multiply_tile(stages, q, tile.row, k, key, q.depths);
    AC_UNROLL for (int i = 0; i < PATCH; i++) {
      float(&row)[PATCH] = scores.rows[i].at;
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        row[j] = queries[i].score(attention, operands.mask, key + patch_column() + j, row[j]);
      }
      float factor = queries[i].weigh(row);
      AC_UNROLL for (Patch &panel : sums) scale_by(panel.rows[i], factor);
    }
    stage_weights(weights, scores);
    AC_UNROLL for (int panel = 0; panel < Panels; panel++) {
      if (panel > 0) __syncthreads();
      stage_values(values, v, key, tile.column + panel * TILE_COLUMNS);
      __syncthreads();
      multiply_stages(weights, values, sums[panel]);
    }
  }

  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    queries[i].conclude();
    index.at[AC_CUDA_ROW] = tile.row + patch_row() + i;
    AC_UNROLL for (int j = 0; j < Panels * PATCH; j++) {
      int column = tile.column + j / PATCH * TILE_COLUMNS + patch_column() + j % PATCH;
      index.at[AC_CUDA_COLUMN] = column;
      if (index.at[AC_CUDA_ROW] < q.lines && column < v.lines)
        store_one<T>(operands.y, locate(attention.y, index),
                     queries[i].result(attention, sums[j / PATCH].rows[i].at[j % PATCH]));
    }
  }
}

template <int Panels>
void launch(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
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
  AttentionOperands operands = {q, k, v, mask, y};
  if (attend_on_tensor_cores(run, *attention, operands)) return;
  if (attention->y.extents[AC_CUDA_COLUMN] <= TILE_COLUMNS)
    launch<1>(run, *attention, operands);
  else
    launch<AC_CUDA_ATTENTION_COLUMNS / TILE_COLUMNS>(run, *attention, operands);
}
