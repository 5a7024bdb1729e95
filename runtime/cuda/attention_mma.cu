// Half-precision attention on tensor cores. See attention.cuh. A warp keeps its queries, their
// scores and their sums in registers; only the keys and the values pass through shared memory.
#include "runtime/cuda/attention.cuh"
#include "runtime/cuda/mma.cuh"

namespace arenac {
namespace {

constexpr int WARPS = AC_ATTENTION_WARPS, THREADS = WARPS * AC_WARP;
constexpr int QUERIES = WARPS * MMA_ROWS;
constexpr int NARROW = 64, BROAD = AC_CUDA_ATTENTION_COLUMNS; // heads are padded to one of these

// A tile of keys or values, zero outside the operand. The padding spreads a column over the banks.
template <typename T, int Width> struct Rows {
  // Broad heads leave fewer registers for scores.
  static constexpr int KEYS = AC_ATTENTION_KEYS * NARROW / Width;
  using Wide = Pack<T, WIDE>;
  Wide packs[KEYS][Width / WIDE + 2];

  AC_DEVICE void fill(const Matrix<T> &matrix, int first_row) {
    AC_UNROLL for (int i = 0; i < KEYS * Width / WIDE; i += THREADS) {
      int position = (i + (int)threadIdx.x) * WIDE, row = position / Width,
          column = position % Width;
      int line = matrix.line(first_row + row);
      Wide pack = {};
      if (line >= 0 && column < matrix.depths)
        pack = *reinterpret_cast<const Wide *>(matrix.data + line + column);
      packs[row][column / WIDE] = pack;
    }
  }
  AC_DEVICE const T *at(int row, int column) const {
    return reinterpret_cast<const T *>(packs[row]) + column;
  }

  // The fragment whose lines are rows from `row` on, and whose depth is columns from `column` on.
  AC_DEVICE FragmentB<T> along_rows(int row, int column) const {
    auto *pairs = reinterpret_cast<const Pair<T> *>(at(row + lane_line(), column + lane_pair()));
    return {{pairs[0], pairs[4]}};
  }
  // The other way round.
  AC_DEVICE FragmentB<T> down_columns(int row, int column) const {
    auto element = [&](int k) { return *at(row + lane_pair() + k, column + lane_line()); };
    return {{{element(0), element(1)}, {element(8), element(9)}}};
  }
};

template <typename T> AC_DEVICE FragmentA<T> load_queries(const Matrix<T> &q, int row, int depth) {
  FragmentA<T> fragment = {};
  AC_UNROLL for (int i = 0; i < 4; i++) {
    int line = q.line(row + i % 2 * 8), column = depth + i / 2 * 8 + lane_pair();
    if (line >= 0 && column < q.depths)
      fragment.at[i / 2][i % 2] = *reinterpret_cast<const Pair<T> *>(q.data + line + column);
  }
  return fragment;
}

template <typename T, int Width>
__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    attend_mma(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  constexpr int KEYS = Rows<T, Width>::KEYS;
  static_assert(KEYS % MMA_DEPTH == 0 && KEYS * Width / WIDE % THREADS == 0, "sizes must divide");
  constexpr int SCORE_TILES = KEYS / MMA_COLUMNS, SUM_TILES = Width / MMA_COLUMNS;
  __shared__ Rows<T, Width> keys, values;

  Tiling::Place tile = tiling.place();
  Index index = unravel<AC_CUDA_ROW>(attention.y, tile.batch);
  Matrix<T> q(attention.q, operands.q, index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, index, AC_CUDA_ROW);
  int row = tile.row + (int)threadIdx.x / AC_WARP * MMA_ROWS + lane_line(); // and the 8th after
  Query<T, QUAD> queries[2];
  AC_UNROLL for (int i = 0; i < 2; i++) {
    index.at[AC_CUDA_ROW] = row + 8 * i;
    queries[i].start(attention, index);
  }
  FragmentA<T> own[Width / MMA_DEPTH];
  AC_UNROLL for (int d = 0; d < Width / MMA_DEPTH; d++) own[d] =
      load_queries(q, row, d * MMA_DEPTH);

  FragmentSums sums[SUM_TILES] = {};
  for (int key = 0; key < visible_keys(attention, tile.row + QUERIES); key += KEYS) {
    keys.fill(k, key);
    values.fill(v, key);
    __syncthreads();

    float scores[2][2 * SCORE_TILES];
    AC_UNROLL for (int t = 0; t < SCORE_TILES; t++) {
      FragmentSums products = {};
      AC_UNROLL for (int d = 0; d < Width / MMA_DEPTH; d++) {
        mma<WARPS>(products, own[d], keys.along_rows(t * MMA_COLUMNS, d * MMA_DEPTH));
      }
      AC_UNROLL for (int i = 0; i < 4; i++) {
        scores[i / 2][2 * t + i % 2] = queries[i / 2].score(
            attention, operands.mask, key + t * MMA_COLUMNS + lane_pair() + i % 2,
            products.at[i / 2].at[i % 2]);
      }
    }
    AC_UNROLL for (int i = 0; i < 2; i++) {
      float factor = queries[i].weigh(scores[i]);
      AC_UNROLL for (FragmentSums &each : sums) scale_by(each.at[i], factor);
    }

    // Two tiles of scores lie in the lanes just as one left operand must.
    AC_UNROLL for (int d = 0; d < KEYS / MMA_DEPTH; d++) {
      FragmentA<T> weights;
      AC_UNROLL for (int i = 0; i < 4; i++) {
        const float *pair = &scores[i % 2][4 * d + i / 2 * 2];
        weights.at[i / 2][i % 2] = {T(pair[0]), T(pair[1])};
      }
      AC_UNROLL for (int t = 0; t < SUM_TILES; t++) {
        mma<WARPS>(sums[t], weights, values.down_columns(d * MMA_DEPTH, t * MMA_COLUMNS));
      }
    }
    __syncthreads();
  }

  AC_UNROLL for (int i = 0; i < 2; i++) {
    queries[i].conclude();
    index.at[AC_CUDA_ROW] = row + 8 * i;
    AC_UNROLL for (int t = 0; t < SUM_TILES; t++) {
      index.at[AC_CUDA_COLUMN] = t * MMA_COLUMNS + lane_pair();
      Pair<float> pair = sums[t].at[i];
      AC_UNROLL for (float &each : pair.at) each = queries[i].result(attention, each);
      if (index.at[AC_CUDA_ROW] < q.lines && index.at[AC_CUDA_COLUMN] < v.depths)
        store<Pair<T>>(operands.y, locate(attention.y, index), pair);
    }
  }
}

template <typename T> auto kernel_for(int width) {
  return width <= NARROW ? attend_mma<T, NARROW> : attend_mma<T, BROAD>;
}

} // namespace

bool attend_on_tensor_cores(AcRun *run, const AcCudaAttention &attention,
                            AttentionOperands operands) {
  arenac_element_type type = attention.type;
  const AcCudaTensor &y = attention.y;
  int depth = attention.q.extents[AC_CUDA_COLUMN], columns = y.extents[AC_CUDA_COLUMN];
  int width = depth > columns ? depth : columns;
  if (type == ARENAC_FLOAT32 || width > BROAD || !has_packs(type, attention.q) ||
      !has_packs(type, attention.k) || !has_packs(type, attention.v) || !has_packs(type, y))
    return false;
  Tiling tiling(y.extents[AC_CUDA_ROW], columns, QUERIES, BROAD);
  ac_launch_blocks(
      run, type == ARENAC_FLOAT16 ? kernel_for<Half>(width) : kernel_for<BFloat>(width),
      tiling.blocks(ac_cuda_count(&y, AC_CUDA_ROW)), THREADS, attention, operands, tiling);
  return true;
}

} // namespace arenac
