// The gradients of attention, which never hold the scores either. With P for the softmax:
//
//   dP = dy vᵀ      dS = P (dP - the mean of dP under P) scale
//   dq = dS k       dk = dSᵀ q       dv = Pᵀ dy
//
// There are three launches, each of which makes the tiles of S and dP anew. The first summarises
// every query's softmax. In the second a block owns some queries and passes the keys, and in the
// third it owns some keys and passes the queries. So every sum belongs to one thread.
#include "runtime/cuda/attention_tiles.cuh"
#include "runtime/cuda/gradient_steps.h"

namespace arenac {
namespace {

using Tiles = Shared<PATCH>;
constexpr int OWNED = Tiles::QUERIES, PASSED = KEYS; // lines in a tile
static_assert(sizeof(Tiles) <= AC_PLAIN_SHARED_BYTES, "the tiles are too large");

// A weight is exp(score - top) * factor.
struct Summary {
  float top, factor, mean;
};
static_assert(sizeof(Summary) == AC_CUDA_QUERY_SUMMARY_BYTES, "as planned");

struct Operands {
  const void *q, *k, *v, *mask, *dy;
  void *dq, *dk, *dv;
  Summary *summaries;
};

// One side of the scores: the queries with dy, or the keys with the values.
struct Side {
  Matrix<float> scoring, weighing;
};

struct Head {
  const AcCudaAttention &attention;
  const Operands &operands;
  Index index;
  Summary *summaries;

  AC_DEVICE Head(const AcCudaAttention &how, const Operands &all, int number)
      : attention(how), operands(all), index(unravel<AC_CUDA_ROW>(how.y, number)),
        summaries(all.summaries + (int64_t)number * how.q.extents[AC_CUDA_ROW]) {}

  // With their lines along `axis`.
  AC_DEVICE Side side(bool of_keys, int axis) const {
    if (of_keys)
      return {{attention.k, operands.k, index, axis}, {attention.v, operands.v, index, axis}};
    return {{attention.q, operands.q, index, axis}, {attention.y, operands.dy, index, axis}};
  }

  AC_DEVICE bool sees(int query, int key) const {
    return query < attention.q.extents[AC_CUDA_ROW] && key < visible_keys(attention, query + 1);
  }

  AC_DEVICE float score(int query, int key, float product) const {
    int row = locate(attention.mask, index) + query * attention.mask.strides[AC_CUDA_ROW];
    return masked_score<float>(attention, operands.mask, row, key, product);
  }

  AC_DEVICE void put(const AcCudaTensor &tensor, void *data, int row, int column,
                     float value) const {
    Index at = index;
    at.at[AC_CUDA_ROW] = row, at.at[AC_CUDA_COLUMN] = column;
    if (row < tensor.extents[AC_CUDA_ROW] && column < tensor.extents[AC_CUDA_COLUMN])
      store_one<float>(data, locate(tensor, at), value);
  }
};

// This thread's patches of the unscaled scores and of dP.
struct Products {
  Patch scores, by_weights;

  AC_DEVICE Products(Tiles &tiles, const Side &owned, int row, const Side &passed, int column)
      : scores(multiply_tile(tiles.stages, owned.scoring, row, passed.scoring, column,
                             owned.scoring.depths)),
        by_weights(multiply_tile(tiles.stages, owned.weighing, row, passed.weighing, column,
                                 owned.weighing.depths)) {}
};

__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    summarise_queries(AcCudaAttention attention, Operands operands, Tiling tiling) {
  Tiles &tiles = *ac_shared_memory<Tiles>();
  Tiling::Place tile = tiling.place();
  Head head(attention, operands, tile.batch);
  Side queries = head.side(false, AC_CUDA_ROW), keys = head.side(true, AC_CUDA_ROW);
  Query<float, ROW_LANES> progress[PATCH];
  float sums[PATCH] = {};
  for (int key = 0; key < visible_keys(attention, tile.row + OWNED); key += PASSED) {
    Products products(tiles, queries, tile.row, keys, key);
    AC_UNROLL for (int i = 0; i < PATCH; i++) {
      float(&row)[PATCH] = products.scores.rows[i].at;
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        int query = tile.row + patch_row() + i, own_key = key + patch_column() + j;
        row[j] = head.sees(query, own_key) ? head.score(query, own_key, row[j]) : -INFINITY;
      }
      sums[i] *= progress[i].weigh(row);
      AC_UNROLL for (int j = 0; j < PATCH; j++) {
        sums[i] += row[j] * products.by_weights.rows[i].at[j];
      }
    }
  }
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    progress[i].conclude();
    Weights weights = progress[i].weights;
    float sum = combine_lanes(sums[i], ROW_LANES, Sum());
    int query = tile.row + patch_row() + i;
    if (query < queries.scoring.lines && patch_column() == 0)
      head.summaries[query] = {weights.top, result_of(attention, weights.total, 1),
                               result_of(attention, weights.total, sum)};
  }
}

// sums += weights times the lines of `matrix` from `first_line` on.
template <int Panels>
AC_DEVICE void accumulate(Tiles &tiles, const Patch &weights, const Matrix<float> &matrix,
                          int first_line, int first_column, Patch (&sums)[Panels]) {
  AC_UNROLL for (int panel = 0; panel < Panels; panel++) {
    __syncthreads();
    if (panel == 0) stage_weights(tiles.weights, weights);
    stage_values(tiles.values, matrix, first_line, first_column + panel * TILE_COLUMNS);
    __syncthreads();
    multiply_stages(tiles.weights, tiles.values, sums[panel]);
  }
}

// Turns the products into P and dS.
template <bool OfKeys>
AC_DEVICE void weigh(const Head &head, int first_owned, int first_passed, Products &products) {
  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    AC_UNROLL for (int j = 0; j < PATCH; j++) {
      int owned = first_owned + patch_row() + i, passed = first_passed + patch_column() + j;
      int query = OfKeys ? passed : owned, key = OfKeys ? owned : passed;
      float &weight = products.scores.rows[i].at[j], &by = products.by_weights.rows[i].at[j];
      Summary summary = head.sees(query, key) ? head.summaries[query] : Summary{};
      bool counts = summary.factor != 0;
      weight =
          counts ? ac_exp_f32(head.score(query, key, weight) - summary.top) * summary.factor : 0;
      by = counts ? weight * (by - summary.mean) * head.attention.scale : 0;
    }
  }
}

// A block covers `Panels` tiles' worth of the results' columns.
template <bool OfKeys, int Panels>
__global__ void __launch_bounds__(THREADS, AC_ATTENTION_BLOCKS)
    pass_back(AcCudaAttentionGradient gradient, Operands operands, Tiling tiling) {
  const AcCudaAttention &attention = gradient.attention;
  Tiles &tiles = *ac_shared_memory<Tiles>();
  Tiling::Place tile = tiling.place();
  Head head(attention, operands, tile.batch);
  Side owned = head.side(OfKeys, AC_CUDA_ROW), passed = head.side(!OfKeys, AC_CUDA_ROW);
  Side terms = head.side(!OfKeys, AC_CUDA_COLUMN);
  int first = OfKeys && attention.causal ? tile.row : 0;
  int end = OfKeys ? passed.scoring.lines : visible_keys(attention, tile.row + OWNED);

  Patch by_scoring[Panels] = {}, by_values[Panels] = {};
  for (int line = first; line < end; line += PASSED) {
    Products products(tiles, owned, tile.row, passed, line);
    weigh<OfKeys>(head, tile.row, line, products);
    accumulate(tiles, products.by_weights, terms.scoring, line, tile.column, by_scoring);
    if (OfKeys) accumulate(tiles, products.scores, terms.weighing, line, tile.column, by_values);
  }

  AC_UNROLL for (int i = 0; i < PATCH; i++) {
    AC_UNROLL for (int j = 0; j < Panels * PATCH; j++) {
      int row = tile.row + patch_row() + i, panel = j / PATCH;
      int column = tile.column + panel * TILE_COLUMNS + patch_column() + j % PATCH;
      head.put(OfKeys ? gradient.dk : gradient.dq, OfKeys ? operands.dk : operands.dq, row, column,
               by_scoring[panel].rows[i].at[j % PATCH]);
      if (OfKeys)
        head.put(gradient.dv, operands.dv, row, column, by_values[panel].rows[i].at[j % PATCH]);
    }
  }
}

template <typename Description>
void launch(AcRun *run, void (*kernel)(Description, Operands, Tiling),
            const Description &description, Operands operands, int heads, Tiling tiling) {
  ac_launch_shared(run, kernel, tiling.blocks(heads), THREADS, sizeof(Tiles), description, operands,
                   tiling);
}

template <bool OfKeys>
void launch_pass(AcRun *run, const AcCudaAttentionGradient &gradient, Operands operands, int lines,
                 int columns) {
  int heads = ac_cuda_count(&gradient.dq, AC_CUDA_ROW), panels = columns > TILE_COLUMNS ? 2 : 1;
  launch(run, panels == 1 ? pass_back<OfKeys, 1> : pass_back<OfKeys, 2>, gradient, operands, heads,
         Tiling(lines, columns, OWNED, panels * TILE_COLUMNS));
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_attend_back(AcRun *run, const AcCudaAttentionGradient *gradient, const void *q,
                         const void *k, const void *v, const void *mask, const void *dy, void *dq,
                         void *dk, void *dv, void *workspace) {
  Operands operands = {q, k, v, mask, dy, dq, dk, dv, static_cast<Summary *>(workspace)};
  const int *of_dq = gradient->dq.extents, *of_dv = gradient->dv.extents;
  int depth = of_dq[AC_CUDA_COLUMN], columns = of_dv[AC_CUDA_COLUMN];
  launch(run, summarise_queries, gradient->attention, operands,
         ac_cuda_count(&gradient->dq, AC_CUDA_ROW), Tiling(of_dq[AC_CUDA_ROW], 1, OWNED, 1));
  launch_pass<false>(run, *gradient, operands, of_dq[AC_CUDA_ROW], depth);
  launch_pass<true>(run, *gradient, operands, of_dv[AC_CUDA_ROW],
                    depth > columns ? depth : columns);
}
