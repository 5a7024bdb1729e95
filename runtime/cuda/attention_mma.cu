// Attention on tensor cores, in half precision or TF32. See attention.cuh. A warp keeps 16 queries,
// their scores and their sums in registers; only the keys and the values pass through shared
// memory.
//
// Usually each warp of a block has queries of its own. Where that makes too few blocks, the warps
// all have the same queries and share out each tile of keys, and at the end the first takes over
// what the others have gathered.
#include "runtime/cuda/attention.cuh"
#include "runtime/cuda/mma.cuh"

namespace arenac {
namespace {

constexpr int NARROW = 64, BROAD = AC_CUDA_ATTENTION_COLUMNS; // heads are padded to one of these

template <typename T, int Width, bool SharesKeys> struct Sizes {
  static constexpr int WARPS = SharesKeys ? 4 : AC_ATTENTION_WARPS, THREADS = WARPS * AC_WARP;
  static constexpr int SHARES = SharesKeys ? WARPS : 1, QUERIES = WARPS / SHARES * MMA_ROWS;
  // Broad heads leave fewer registers for scores.
  static constexpr int FITTING = AC_ATTENTION_KEYS * NARROW / Width / SHARES;
  static constexpr int WARP_KEYS = FITTING < MMA_DEPTH<T> ? MMA_DEPTH<T> : FITTING;
  static constexpr int KEYS = WARP_KEYS * SHARES;
  static_assert(WARP_KEYS % MMA_DEPTH<T> == 0 && KEYS * Width / WIDE % THREADS == 0,
                "sizes must divide");
};

// A tile of keys or values, zero outside the operand. The padding spreads a column over the banks.
template <typename T, int Width, int Keys, int Threads> struct Rows {
  using Wide = Pack<T, WIDE>;
  Wide packs[Keys][Width / WIDE + 2];

  AC_DEVICE void fill(const Matrix<T> &matrix, int first_row) {
    AC_UNROLL_BY(4) for (int i = 0; i < Keys * Width / WIDE; i += Threads) {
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
    FragmentB<T> fragment;
    AC_UNROLL for (int i = 0; i < MMA_OCTETS<T>; i++) {
      fragment.at[i] =
          *reinterpret_cast<const Pair<T> *>(at(row + lane_line(), column + 8 * i + lane_pair()));
    }
    return fragment;
  }
  // The other way round.
  AC_DEVICE FragmentB<T> down_columns(int row, int column) const {
    auto element = [&](int k) { return *at(row + lane_pair() + k, column + lane_line()); };
    FragmentB<T> fragment;
    AC_UNROLL for (int i = 0; i < MMA_OCTETS<T>; i++)
        fragment.at[i] = {element(8 * i), element(8 * i + 1)};
    return fragment;
  }
};

template <typename T> AC_DEVICE FragmentA<T> load_queries(const Matrix<T> &q, int row, int depth) {
  FragmentA<T> fragment = {};
  AC_UNROLL for (int i = 0; i < 2 * MMA_OCTETS<T>; i++) {
    int line = q.line(row + i % 2 * 8), column = depth + i / 2 * 8 + lane_pair();
    if (line >= 0 && column < q.depths)
      fragment.at[i / 2][i % 2] = *reinterpret_cast<const Pair<T> *>(q.data + line + column);
  }
  return fragment;
}

// What a lane has gathered: for the query of its line, and for the eighth after that.
template <typename T, int Width> struct Gathered {
  static constexpr int TILES = Width / MMA_COLUMNS;
  Query<T, QUAD> queries[2];
  FragmentSums sums[TILES] = {};

  // The same in shared memory, where neighbouring lanes are neighbours.
  struct Handover {
    Weights weights[2][AC_WARP];
    FragmentSums sums[TILES][AC_WARP];
  };

  AC_DEVICE void hand_over(Handover &to, int lane) const {
    AC_UNROLL for (int i = 0; i < 2; i++) to.weights[i][lane] = queries[i].weights;
    AC_UNROLL for (int t = 0; t < TILES; t++) to.sums[t][lane] = sums[t];
  }

  AC_DEVICE void take_over(const Handover &from, int lane) {
    AC_UNROLL for (int i = 0; i < 2; i++) {
      Weights own = queries[i].weights, other = from.weights[i][lane], both = own.with(other);
      float own_factor = own.factor_for(both.top), other_factor = other.factor_for(both.top);
      queries[i].weights = both;
      AC_UNROLL for (int t = 0; t < TILES; t++) {
        Pair<float> more = from.sums[t][lane].at[i];
        scale_by(more, other_factor);
        scale_by(sums[t].at[i], own_factor);
        add_to(sums[t].at[i], more);
      }
    }
  }
};

template <typename T, int Width, typename S> union Shared {
  struct {
    Rows<T, Width, S::KEYS, S::THREADS> keys, values;
  } tiles;
  typename Gathered<T, Width>::Handover handovers[S::SHARES > 1 ? S::SHARES - 1 : 1];
};

template <typename T, int Width, typename S>
__global__ void __launch_bounds__(S::THREADS, AC_ATTENTION_BLOCKS)
    attend_mma(AcCudaAttention attention, AttentionOperands operands, Tiling tiling) {
  constexpr int DEPTH = MMA_DEPTH<T>, SCORE_TILES = S::WARP_KEYS / MMA_COLUMNS;
  auto &shared = *ac_shared_memory<Shared<T, Width, S>>();
  add_late_sizes(attention, operands);
  Assignment block(attention, operands, tiling);
  Matrix<T> q(attention.q, operands.q, block.index, AC_CUDA_ROW);
  Matrix<T> k(attention.k, operands.k, block.index, AC_CUDA_ROW);
  Matrix<T> v(attention.v, operands.v, block.index, AC_CUDA_ROW);
  int warp = (int)threadIdx.x / AC_WARP, lane = (int)threadIdx.x % AC_WARP;
  int share = warp % S::SHARES, row = warp / S::SHARES * MMA_ROWS + lane_line();
  Gathered<T, Width> own;
  AC_UNROLL for (int i = 0; i < 2; i++) own.queries[i].start(attention, block, row + 8 * i);
  FragmentA<T> fragments[Width / DEPTH];
  AC_UNROLL for (int d = 0; d < Width / DEPTH; d++) {
    fragments[d] = load_queries(q, block.first_query + row, d * DEPTH);
  }

  for (int key = block.first_key; key < block.end_key; key += S::KEYS) {
    shared.tiles.keys.fill(k, key);
    shared.tiles.values.fill(v, key);
    __syncthreads();

    int first = share * S::WARP_KEYS;
    float scores[2][2 * SCORE_TILES];
    AC_UNROLL for (int t = 0; t < SCORE_TILES; t++) {
      FragmentSums products = {};
      int line = first + t * MMA_COLUMNS;
      AC_UNROLL for (int d = 0; d < Width / DEPTH; d++) {
        mma<S::WARPS>(products, fragments[d], shared.tiles.keys.along_rows(line, d * DEPTH));
      }
      AC_UNROLL for (int i = 0; i < 4; i++) {
        scores[i / 2][2 * t + i % 2] =
            own.queries[i / 2].score(attention, operands.mask, key + line + lane_pair() + i % 2,
                                     products.at[i / 2].at[i % 2]);
      }
    }
    AC_UNROLL for (int i = 0; i < 2; i++) {
      float factor = own.queries[i].weigh(scores[i]);
      AC_UNROLL for (FragmentSums &each : own.sums) scale_by(each.at[i], factor);
    }

    // Tiles of scores lie in the lanes just as a left operand must.
    AC_UNROLL for (int d = 0; d < S::WARP_KEYS / DEPTH; d++) {
      FragmentA<T> weights;
      AC_UNROLL for (int i = 0; i < 2 * MMA_OCTETS<T>; i++) {
        const float *pair = &scores[i % 2][2 * (d * MMA_OCTETS<T> + i / 2)];
        weights.at[i / 2][i % 2] = {T(pair[0]), T(pair[1])};
      }
      AC_UNROLL for (int t = 0; t < own.TILES; t++) {
        mma<S::WARPS>(own.sums[t], weights,
                      shared.tiles.values.down_columns(first + d * DEPTH, t * MMA_COLUMNS));
      }
    }
    __syncthreads();
  }

  AC_UNROLL for (auto &query : own.queries) query.conclude();
  if (S::SHARES > 1) {
    if (share > 0) own.hand_over(shared.handovers[share - 1], lane);
    __syncthreads();
    if (share > 0) return;
    AC_UNROLL_BY(1) for (const auto &handover : shared.handovers) own.take_over(handover, lane);
  }
  AC_UNROLL for (int t = 0; t < own.TILES; t++) {
    AC_UNROLL for (int i = 0; i < 4; i++) {
      own.queries[i / 2].put(attention, operands, block, t * MMA_COLUMNS + lane_pair() + i % 2,
                             own.sums[t].at[i / 2].at[i % 2]);
    }
  }
}

template <typename T, int Width, bool SharesKeys = false>
void launch(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands) {
  using S = Sizes<T, Width, SharesKeys>;
  static_assert(sizeof(Shared<T, Width, S>) <= AC_PLAIN_SHARED_BYTES, "the tiles are too large");
  AttentionTiling tiling(attention, operands, S::QUERIES, BROAD);
  if (!SharesKeys && tiling.count < AC_CUDA_BUSY_BLOCKS)
    return launch<T, Width, true>(run, attention, operands);
  ac_launch_shared(run, attend_mma<T, Width, S>, tiling.count, S::THREADS,
                   sizeof(Shared<T, Width, S>), attention, operands, Tiling(tiling));
}

bool attend_on_tensor_cores(AcRun *run, const AcCudaAttention &attention,
                            AttentionOperands operands) {
  arenac_element_type type = attention.type;
  int depth = attention.q.extents[AC_CUDA_COLUMN], columns = attention.y.extents[AC_CUDA_COLUMN];
  int width = depth > columns ? depth : columns;
  if (has_few_queries(attention) || (type == ARENAC_FLOAT32 && !attention.allows_tf32) ||
      width > BROAD || !has_packs(type, attention.q) || !has_packs(type, attention.k) ||
      !has_packs(type, attention.v))
    return false;
  with_type(type, [&](auto element) {
    if (width <= NARROW) return launch<decltype(element), NARROW>(run, attention, operands);
    launch<decltype(element), BROAD>(run, attention, operands);
  });
  return true;
}

} // namespace
} // namespace arenac

void ac_cuda_attention_mma(AcRun *run, const AcCudaAttention *attention, const void *q,
                           const void *k, const void *v, const void *mask, void *y,
                           void *workspace) {
  arenac::run_attention(run, *attention, {q, k, v, mask, y, static_cast<float *>(workspace)},
                        arenac::attend_on_tensor_cores);
}
