// Attention in float32 arithmetic, for any type, strides and widths. `Cache` is the type of the
// keys and the values. See attention.cuh.
#ifndef ARENAC_RUNTIME_CUDA_ATTENTION_FLOATS_CUH
#define ARENAC_RUNTIME_CUDA_ATTENTION_FLOATS_CUH

#include "runtime/cuda/attention_few.cuh"
#include "runtime/cuda/attention_tiles.cuh"

namespace arenac {

// A block covers `Panels` tiles' worth of v's columns.
template <typename T, typename Cache, int Height, int Panels>
__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    attend(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  Shared<Height> &shared = *ac_shared_memory<Shared<Height>>();
  add_late_sizes(attention, operands);
  Assignment block(attention, operands, tiling);
  Matrix<T> q(attention.q, operands.q, block.index, AC_CUDA_ROW);
  Matrix<Cache> k(attention.k, operands.k, block.index, AC_CUDA_ROW);
  Matrix<Cache> v(attention.v, operands.v, block.index, AC_CUDA_COLUMN);
  Scales<Cache> k_scale(attention.k_scale, operands.k_scale, block);
  Scales<Cache> v_scale(attention.v_scale, operands.v_scale, block);
  Query<T, ROW_LANES> queries[Height];
  AC_UNROLL for (int i = 0; i < Height; i++) {
    queries[i].start(attention, block, patch_row(Height) + i);
  }

  PatchOf<Height> sums[Panels] = {};
  for (int key = block.first_key; key < block.end_key; key += KEYS) {
    auto scores = multiply_tile<Height>(shared.stages, q, block.first_query, k, key, q.depths);
    AC_UNROLL for (int i = 0; i < Height; i++) {
      float(&row)[PATCH] = scores.rows[i].at;
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        int own = key + patch_column() + j;
        row[j] = queries[i].score(attention, operands.mask, own, row[j] * k_scale.of(own));
      }
      float factor = queries[i].weigh(row);
      AC_UNROLL for (int j = 0; j < PATCH; j++) row[j] *= v_scale.of(key + patch_column() + j);
      AC_UNROLL for (auto &panel : sums) scale_by(panel.rows[i], factor);
    }
    stage_weights(shared.weights, scores);
    AC_UNROLL for (int panel = 0; panel < Panels; panel++) {
      if (panel > 0) __syncthreads();
      stage_values(shared.values, v, key, block.first_column + panel * TILE_COLUMNS);
      __syncthreads();
      multiply_stages(shared.weights, shared.values, sums[panel]);
    }
  }

  AC_UNROLL for (int i = 0; i < Height; i++) {
    queries[i].conclude();
    AC_UNROLL for (int j = 0; j < Panels * PATCH; j++) {
      int column = block.first_column + j / PATCH * TILE_COLUMNS + patch_column() + j % PATCH;
      queries[i].put(attention, operands, block, column, sums[j / PATCH].rows[i].at[j % PATCH]);
    }
  }
}

template <typename T, typename Cache, int Height, int Panels>
void attend_in_tiles(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  static_assert(sizeof(Shared<Height>) <= AC_PLAIN_SHARED_BYTES, "the tiles are too large");
  AttentionTiling tiling(attention, operands, Shared<Height>::QUERIES, Panels * TILE_COLUMNS);
  if (Height > 1 && tiling.count < AC_CUDA_BUSY_BLOCKS)
    return attend_in_tiles<T, Cache, 1, Panels>(run, attention, operands);
  ac_launch_shared(run, attend<T, Cache, Height, Panels>, tiling.count, THREADS,
                   sizeof(Shared<Height>), attention, operands, Tiling(tiling));
}

template <typename T, typename Cache>
void attend_in_floats(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  constexpr int MOST_PANELS = AC_CUDA_ATTENTION_COLUMNS / TILE_COLUMNS;
  if (has_few_queries(attention))
    attend_few_queries<T, Cache>(run, attention, operands);
  else if (attention.y.extents[AC_CUDA_COLUMN] <= TILE_COLUMNS)
    attend_in_tiles<T, Cache, PATCH, 1>(run, attention, operands);
  else
    attend_in_tiles<T, Cache, PATCH, MOST_PANELS>(run, attention, operands);
}

} // namespace arenac
#endif
