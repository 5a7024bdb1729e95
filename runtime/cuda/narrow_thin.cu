// A few rows of floats by narrow weights, which takes as long as reading the weights once.
//
// A thread reads a chunk of each of four columns, so that what it reads of x serves all four. A
// team of eight lanes reads a whole cache line of those columns, a warp has four teams side by
// side, and a block's warps share out the depth.
#include "runtime/cuda/narrow_epilogue.cuh"

namespace arenac {
namespace {

constexpr int TEAM = 8, OWN_COLUMNS = 4, BLOCK_COLUMNS = AC_WARP / TEAM * OWN_COLUMNS;
constexpr int MOST_WARPS = 8;
constexpr int PARTS = 2; // of a chunk, each with a scale, since blocks of 16 nibbles are common

template <typename T, typename W, int Rows> struct ThinSums {
  static constexpr int STEPS = CHUNK_BITS / BITS_OF<W>, PART = STEPS / PARTS;

  const Narrow &narrow;
  int rows[Rows], columns[OWN_COLUMNS]; // those past the last repeat it
  float sums[Rows][OWN_COLUMNS];

  struct Scales {
    float scale[OWN_COLUMNS], zero[OWN_COLUMNS];
  };

  AC_DEVICE Scales scales_at(int k) const {
    const int block = narrow.block_of(k), shift = shift_by(unsigning_flip(narrow));
    Scales scales;
    AC_UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
      scales.scale[j] = narrow.scale_of(columns[j], block);
      scales.zero[j] = (float)(narrow.zero_of(columns[j], block) + shift);
    }
    return scales;
  }

  AC_DEVICE void add_part(const Chunk *chunks, int k, int first, const Scales &scales) {
    float unscaled[Rows][OWN_COLUMNS] = {};
    AC_UNROLL for (int step = first; step < first + PART; step += WIDE) {
      Pack<float, WIDE> x[Rows];
      AC_UNROLL for (int i = 0; i < Rows; i++) {
        x[i] = load<Pack<T, WIDE>>(narrow.at.x, rows[i] + k + step);
      }
      AC_UNROLL for (int n = 0; n < WIDE * OWN_COLUMNS; n++) {
        const int j = n % OWN_COLUMNS, deep = n / OWN_COLUMNS;
        const float weight = weight_at(W(), chunks[j], step + deep, scales.zero[j]);
        AC_UNROLL for (int i = 0; i < Rows; i++) unscaled[i][j] += x[i].at[deep] * weight;
      }
    }
    AC_UNROLL for (int i = 0; i < Rows; i++) {
      AC_UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
        sums[i][j] += unscaled[i][j] * scales.scale[j];
      }
    }
  }

  AC_DEVICE void add_chunk(int k) {
    Chunk chunks[OWN_COLUMNS];
    AC_UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
      const int offset = columns[j] * narrow.conv.product.b.strides[0] + k;
      chunks[j] = read_piece(narrow.at.weights, offset, BITS_OF<W>, STEPS);
    }
    Scales scales = scales_at(k);
    if (BITS_OF<W> == 8)
      AC_UNROLL for (Chunk &chunk : chunks) chunk = flipped(chunk, unsigning_flip(narrow));
    AC_UNROLL for (int first = 0; first < STEPS; first += PART) {
      if (first && narrow.block % STEPS) scales = scales_at(k + first);
      add_part(chunks, k, first, scales);
    }
  }
};

template <typename T, typename W, int Rows>
__global__ void __launch_bounds__(MOST_WARPS *AC_WARP, Rows == 1 ? 2 : 1)
    thin_narrow(const __grid_constant__ Narrow narrow, int rows) {
  __shared__ float shares[MOST_WARPS][Rows][BLOCK_COLUMNS];
  const AcCudaTensor &x = narrow.conv.product.a, &y = narrow.conv.product.y;
  const int thread = (int)threadIdx.x, warp = thread / AC_WARP, warps = (int)blockDim.x / AC_WARP;
  const int first_column = (int)blockIdx.x * BLOCK_COLUMNS, columns = y.extents[AC_CUDA_COLUMN];
  const int team_column = thread % AC_WARP / TEAM * OWN_COLUMNS;

  ThinSums<T, W, Rows> own = {narrow};
  AC_UNROLL for (int i = 0; i < Rows; i++) {
    own.rows[i] = locate(x, unravel<AC_CUDA_COLUMN>(y, min(i, rows - 1)));
  }
  AC_UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
    own.columns[j] = min(first_column + team_column + j, columns - 1);
  }
  AC_UNROLL_BY(1)
  for (int k = (warp * TEAM + thread % TEAM) * own.STEPS; k < x.extents[AC_CUDA_COLUMN];
       k += warps * TEAM * own.STEPS)
    own.add_chunk(k);

  AC_UNROLL for (int i = 0; i < Rows; i++) {
    AC_UNROLL for (int j = 0; j < OWN_COLUMNS; j++) {
      const float share = combine_lanes(own.sums[i][j], TEAM, Sum());
      if (thread % TEAM == 0) shares[warp][i][team_column + j] = share;
    }
  }
  __syncthreads();
  for (int result = thread; result < rows * BLOCK_COLUMNS; result += (int)blockDim.x) {
    const int row = result / BLOCK_COLUMNS, column = result % BLOCK_COLUMNS;
    Pack<float, 1> sum = {};
    for (int other = 0; other < warps; other++) sum.at[0] += shares[other][row][column];
    if (first_column + column < columns)
      finish_row(narrow, result_row(narrow, unravel<AC_CUDA_COLUMN>(y, row)), first_column + column,
                 sum);
  }
}

// Whether it is rows of x times one matrix.
bool is_plain_product(const AcCudaNarrow &narrow) {
  const AcCudaConv &conv = narrow.conv;
  for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++)
    if (conv.window.size[axis] != 1 || conv.window.stride[axis] != 1 ||
        conv.window.pad_begin[axis] != 0 ||
        conv.product.a.extents[axis + 1] != conv.product.y.extents[axis + 1])
      return false;
  return conv.groups == 1 && !conv.transposed && !ac_cuda_present(&narrow.matrices);
}

template <typename Body> void with_weights(const AcCudaNarrow &narrow, Body body) {
  if (narrow.weight_bits == 4) return body(Codes<4>());
  if (narrow.weight_bits == 8) return body(Codes<8>());
  narrow.weight_type == ARENAC_FLOAT16 ? body(Half()) : body(BFloat());
}

} // namespace

bool launch_thin_narrow(AcRun *run, const Narrow &narrow) {
  const AcCudaProduct &product = narrow.conv.product;
  const int rows = ac_cuda_count(&product.y, AC_CUDA_COLUMN);
  const int steps = CHUNK_BITS / narrow.weight_bits;
  if (rows > AC_THIN_ROWS || !is_plain_product(narrow) || narrow.block % (steps / PARTS) ||
      widest_piece(product.b, AC_CUDA_COLUMN, narrow.weight_bits, steps) < steps ||
      !has_packs(narrow.x_type, product.a))
    return false;
  const int wanted_warps = blocks_of(product.a.extents[AC_CUDA_COLUMN], TEAM * steps);
  const int threads = AC_WARP * (wanted_warps < MOST_WARPS ? wanted_warps : MOST_WARPS);
  const int blocks = blocks_of(product.y.extents[AC_CUDA_COLUMN], BLOCK_COLUMNS);
  with_type(narrow.x_type, [&](auto element) {
    with_weights(narrow, [&](auto weight) {
      using T = decltype(element);
      using W = decltype(weight);
      ac_launch_blocks(run, rows == 1 ? thin_narrow<T, W, 1> : thin_narrow<T, W, AC_THIN_ROWS>,
                       blocks, threads, narrow, rows);
    });
  });
  return true;
}

} // namespace arenac
