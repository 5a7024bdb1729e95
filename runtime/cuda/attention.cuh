// Attention that never holds the score matrix. Queries go past the keys a tile at a time, and each
// keeps the largest score so far, the sum of the weights and the weighted values. When a larger
// score turns up, the sums are scaled down to match. Two such states merge in the same way, so the
// keys can be shared out too.
//
//   attention_few.cuh     up to four queries in a head   a warp for each query
//   attention_mma.cu      half precision or TF32         tensor cores
//   attention_floats.cuh  anything else                  tiles in float32 arithmetic
//
// Where the queries would leave the card idle, the last two put fewer of them in a block, and all
// three cut the keys into parts (sharing.h), which a second launch merges in a fixed order. How
// many keys there are may be known only on the device (late.h), so no launch depends on that.
#ifndef ARENAC_RUNTIME_CUDA_ATTENTION_CUH
#define ARENAC_RUNTIME_CUDA_ATTENTION_CUH

#include "runtime/cuda/sharing.h"
#include "runtime/cuda/tile.cuh"

namespace arenac {

struct AttentionOperands {
  const void *q, *k, *v, *mask;
  void *y;
  float *states; // with several parts: [head][query][part][the sums, then a Weights]
  const float *k_scale, *v_scale;
  const int64_t *late;
  int parts = 1, mask_offset = 0;
};

// False, with nothing done, unless the step is of its kind.
using AttentionKernel = bool(AcRun *run, const AcCudaAttention &attention,
                             AttentionOperands operands);

inline bool has_few_queries(const AcCudaAttention &attention) {
  return attention.y.extents[AC_CUDA_ROW] <= AC_CUDA_FEW_QUERIES;
}

// The whole step. `special` may be null, and is tried first. The last three operands are set here.
void run_attention(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands,
                   AttentionKernel *special);

// Blocks for every head and part, each of so many queries and columns of v.
struct AttentionTiling : Tiling {
  int64_t count;
  AttentionTiling(const AcCudaAttention &attention, AttentionOperands operands, int queries,
                  int columns)
      : Tiling(attention.y.extents[AC_CUDA_ROW], attention.y.extents[AC_CUDA_COLUMN], queries,
               columns),
        count(blocks(ac_cuda_count(&attention.y, AC_CUDA_ROW)) * operands.parts) {}
};

// Every kernel starts with this, on its own copy of its arguments.
AC_DEVICE void add_late_sizes(AcCudaAttention &attention, AttentionOperands &operands) {
  const AcCudaLateAttention &late = attention.late;
  if (!operands.late) return;
  attention.v.extents[AC_CUDA_ROW] = attention.k.extents[AC_CUDA_ROW] +=
      (int)operands.late[late.keys];
  attention.past += (int)operands.late[late.past];
  if (!operands.mask) return;
  operands.mask_offset = (int)operands.late[late.mask_offset];
  AC_UNROLL for (int axis = 0; axis < AC_CUDA_COLUMN; axis++) {
    attention.mask.strides[axis] += (int)operands.late[late.mask_strides[axis]];
  }
}

AC_DEVICE float *state_of(const AcCudaAttention &attention, const AttentionOperands &operands,
                          int query_of_all, int part) {
  int size = attention.y.extents[AC_CUDA_COLUMN] + 2;
  return operands.states + ((int64_t)query_of_all * operands.parts + part) * size;
}

AC_DEVICE float result_of(const AcCudaAttention &attention, float total, float weighted_sum) {
  bool has_keys = attention.k.extents[AC_CUDA_ROW] > 0;
  return (attention.zero_nan || !has_keys) && !(total > 0) ? 0 : weighted_sum / total;
}

// Where the keys end that the queries before `end_query` see.
AC_DEVICE int visible_keys(const AcCudaAttention &attention, int end_query) {
  int keys = attention.k.extents[AC_CUDA_ROW];
  return attention.causal && end_query < keys - attention.past ? attention.past + end_query : keys;
}

// Where those begin that this query and later ones see.
AC_DEVICE int first_visible_key(const AcCudaAttention &attention, int query) {
  return attention.window ? max(attention.past - attention.window + query + 1, 0) : 0;
}

// The scaled product of a query and a key, with the mask of that query's row.
template <typename T>
AC_DEVICE float masked_score(const AcCudaAttention &attention, const void *mask, int mask_row,
                             int key, float product) {
  float scaled = product * attention.scale;
  if (attention.cap > 0) scaled = attention.cap * ac_tanh_f32(scaled / attention.cap);
  if (!mask) return scaled;
  int offset = mask_row + key * attention.mask.strides[AC_CUDA_COLUMN];
  if (attention.mask_is_bool)
    return static_cast<const uint8_t *>(mask)[offset] ? scaled : scaled - INFINITY;
  constexpr float LOWEST_HALF = -65504;
  float bias = load_one<T>(mask, offset);
  return attention.mask_is_held && bias == LOWEST_HALF ? bias : scaled + bias;
}

// What a block is to do.
struct Assignment {
  int head, part, first_query, first_column, first_key, end_key, mask_offset;
  Index index; // of the head

  struct Queries {
    int first, end;
  };

  AC_DEVICE Assignment(const AcCudaAttention &attention, const AttentionOperands &operands,
                       int own_head, int own_part, Queries queries, int column)
      : head(own_head), part(own_part), first_query(queries.first), first_column(column),
        mask_offset(operands.mask_offset), index(unravel<AC_CUDA_ROW>(attention.y, head)) {
    int all_queries = attention.q.extents[AC_CUDA_ROW], start = first_visible_key(attention, 0);
    int unit = all_queries <= AC_CUDA_FEW_QUERIES ? (int)AC_CUDA_WARP_KEYS : AC_CUDA_BLOCK_KEYS;
    int keys = max(visible_keys(attention, all_queries) - start, 1);
    int each = blocks_of(blocks_of(keys, operands.parts), unit) * unit;
    first_key = max(start + part * each, first_visible_key(attention, queries.first));
    end_key = min(start + (part + 1) * each, visible_keys(attention, queries.end));
  }

  AC_DEVICE Assignment(const AcCudaAttention &attention, const AttentionOperands &operands,
                       const Tiling &tiling)
      : Assignment(attention, operands, tiling.place().batch / operands.parts,
                   tiling.place().batch % operands.parts,
                   {tiling.place().row, tiling.place().row + tiling.tile_rows},
                   tiling.place().column) {}
};

// What each of a block's keys or values is to be multiplied by. Only codes have scales.
template <typename Cache> struct Scales {
  AC_DEVICE Scales(const AcCudaTensor &, const float *, const Assignment &) {}
  AC_DEVICE float of(int) const { return 1; }
};

template <> struct Scales<int8_t> : Matrix<float> {
  AC_DEVICE Scales(const AcCudaTensor &tensor, const float *base, const Assignment &block)
      : Matrix(tensor, base, block.index, AC_CUDA_ROW) {
    lines = block.end_key;
  }
  AC_DEVICE float of(int key) const { return read(line(key), 0); }
};

// One query's progress. `Lanes` neighbouring lanes share it, each with its own part of the total.
template <typename T, int Lanes> struct Query {
  int number, keys, mask_row; // the last two: where its keys end, and where their mask begins
  Weights weights = {-INFINITY, 0};

  // A query past the last sees nothing.
  AC_DEVICE void start(const AcCudaAttention &attention, const Assignment &block,
                       int within_block) {
    Index index = block.index;
    index.at[AC_CUDA_ROW] = number = block.first_query + within_block;
    bool exists = number < attention.q.extents[AC_CUDA_ROW];
    keys = exists ? min(block.end_key, visible_keys(attention, number + 1)) : 0;
    mask_row = exists ? block.mask_offset + locate(attention.mask, index) : 0;
  }

  // What softmax sees, from the product of the query and a key.
  AC_DEVICE float score(const AcCudaAttention &attention, const void *mask, int key,
                        float product) const {
    bool is_seen = key < keys && key >= first_visible_key(attention, number);
    return is_seen ? masked_score<T>(attention, mask, mask_row, key, product) : -INFINITY;
  }

  // Turns scores into weights, and returns the factor that brings earlier sums into line with them.
  template <int Count> AC_DEVICE float weigh(float (&scores)[Count]) {
    float largest = weights.top;
    AC_UNROLL for (float each : scores) largest = fmaxf(largest, each);
    largest = combine_lanes(largest, Lanes, Largest());
    float base = largest == -INFINITY ? 0 : largest, factor = weights.factor_for(largest);
    weights = {largest, weights.total * factor};
    AC_UNROLL for (float &each : scores) weights.total += each = ac_exp_f32(each - base);
    return factor;
  }

  // After the last key. The whole warp must call.
  AC_DEVICE void conclude() { weights.total = combine_lanes(weights.total, Lanes, Sum()); }

  // Stores one column of the result or of this part's state, if there is such an element.
  AC_DEVICE void put(const AcCudaAttention &attention, const AttentionOperands &operands,
                     const Assignment &block, int column, float weighted_sum) const {
    int queries = attention.y.extents[AC_CUDA_ROW], columns = attention.y.extents[AC_CUDA_COLUMN];
    if (number >= queries || column >= columns) return;
    if (operands.parts == 1) {
      Index index = block.index;
      index.at[AC_CUDA_ROW] = number, index.at[AC_CUDA_COLUMN] = column;
      store_one<T>(operands.y, locate(attention.y, index),
                   result_of(attention, weights.total, weighted_sum));
      return;
    }
    float *state = state_of(attention, operands, block.head * queries + number, block.part);
    state[column] = weighted_sum;
    if (column == 0) state[columns] = weights.top, state[columns + 1] = weights.total;
  }
};

} // namespace arenac
#endif
