// The shared memory of attention in float32 tiles, forward or backward.
#ifndef ARENAC_RUNTIME_CUDA_ATTENTION_TILES_CUH
#define ARENAC_RUNTIME_CUDA_ATTENTION_TILES_CUH

#include "runtime/cuda/attention.cuh"

namespace arenac {

constexpr int THREADS = tile_threads(AC_ATTENTION_QUERIES), KEYS = TILE_COLUMNS;
static_assert(THREADS % TILE_COLUMNS == 0, "a block stages whole rows of values");

// A thread takes `Height` queries.
template <int Height> struct Shared {
  static constexpr int QUERIES = THREADS / ROW_LANES * Height;
  Stages<QUERIES> stages;
  Stage<KEYS, QUERIES> weights;
  Stage<KEYS, TILE_COLUMNS> values;
};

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
template <int Queries, int Height>
AC_DEVICE void stage_weights(Stage<KEYS, Queries> &stage, const PatchOf<Height> &weights) {
  AC_UNROLL for (int j = 0; j < PATCH; j++) {
    Pack<float, Height> column;
    AC_UNROLL for (int i = 0; i < Height; i++) column.at[i] = weights.rows[i].at[j];
    stage.template lines<Height>(patch_column() + j, patch_row(Height)) = column;
  }
}

} // namespace arenac
#endif
