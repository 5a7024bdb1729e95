// Attention in float32 arithmetic, for any type, strides and widths; the choice of a kernel; and
// the merging of parts. See attention.cuh.
#include "runtime/cuda/attention_tiles.cuh"
#include "runtime/cuda/teams.cuh"

namespace arenac {
namespace {

// A block covers `Panels` tiles' worth of v's columns.
template <typename T, int Height, int Panels>
__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    attend(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  Shared<Height> &shared = *ac_shared_memory<Shared<Height>>();
  Assignment block(attention, operands, tiling);
  Matrix<T> q(attention.q, operands.q, block.index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, block.index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, block.index, AC_CUDA_COLUMN);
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
        row[j] = queries[i].score(attention, operands.mask, key + patch_column() + j, row[j]);
      }
      float factor = queries[i].weigh(row);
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

template <int Height, int Panels>
void attend_in_tiles(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  static_assert(sizeof(Shared<Height>) <= AC_PLAIN_SHARED_BYTES, "the tiles are too large");
  AttentionTiling tiling(attention, operands, Shared<Height>::QUERIES, Panels * TILE_COLUMNS);
  if (Height > 1 && tiling.count < AC_CUDA_BUSY_BLOCKS)
    return attend_in_tiles<1, Panels>(run, attention, operands);
  with_type(attention.type, [&](auto element) {
    ac_launch_shared(run, attend<decltype(element), Height, Panels>, tiling.count, THREADS,
                     sizeof(Shared<Height>), attention, operands, Tiling(tiling));
  });
}

// The parts' states as the terms of a reduction, with a job for each element of the result.
template <typename T> struct PartStates {
  using Index = int;
  struct Total {
    Weights weights;
    float sum;
  };
  AcCudaAttention attention;
  AttentionOperands operands;

  AC_DEVICE Total identity() const { return {{-INFINITY, 0}, 0}; }
  AC_DEVICE Total combine(Total a, Total b) const {
    Weights both = a.weights.with(b.weights);
    return {both, a.sum * a.weights.factor_for(both.top) + b.sum * b.weights.factor_for(both.top)};
  }
  AC_DEVICE Total term(int element, int part) const {
    int columns = attention.y.extents[AC_CUDA_COLUMN];
    const float *state = state_of(attention, operands, element / columns, part);
    return {{state[columns], state[columns + 1]}, state[element % columns]};
  }
  AC_DEVICE void store(int element, Total total) const {
    store_one<T>(operands.y, locate(attention.y, unravel<AC_CUDA_AXES>(attention.y, element)),
                 result_of(attention, total.weights.total, total.sum));
  }
};

void attend_to_parts(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands,
                     AttentionKernel *special) {
  if (attend_few_queries(run, attention, operands) ||
      (special && special(run, attention, operands)))
    return;
  if (attention.y.extents[AC_CUDA_COLUMN] <= TILE_COLUMNS)
    attend_in_tiles<PATCH, 1>(run, attention, operands);
  else
    attend_in_tiles<PATCH, AC_CUDA_ATTENTION_COLUMNS / TILE_COLUMNS>(run, attention, operands);
}

} // namespace

void run_attention(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands,
                   AttentionKernel *special) {
  const AcCudaTensor *result = &attention.y;
  AcCudaParts parts =
      ac_cuda_key_parts(ac_cuda_count(result, AC_CUDA_ROW), result->extents[AC_CUDA_ROW],
                        attention.k.extents[AC_CUDA_ROW]);
  operands.parts = parts.count;
  operands.part_keys = (int)parts.each;
  attend_to_parts(run, attention, operands, special);
  if (parts.count == 1) return;
  with_type(attention.type, [&](auto element) {
    launch_reduction(run, PartStates<decltype(element)>{attention, operands},
                     ac_cuda_whole_teams(ac_cuda_count(result, AC_CUDA_AXES), parts.count, false));
  });
}

} // namespace arenac

void ac_cuda_attention(AcRun *run, const AcCudaAttention *attention, const void *q, const void *k,
                       const void *v, const void *mask, void *y, void *workspace) {
  arenac::run_attention(run, *attention, {q, k, v, mask, y, static_cast<float *>(workspace)},
                        nullptr);
}
