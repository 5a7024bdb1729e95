// A block's tile of a matrix product, which matmul, convolution and attention are all built from.
//
// The block stages a few steps of depth of both operands in shared memory, depth outermost, and
// each thread keeps a patch of the sums in registers: square, or less high to make more blocks.
// While one stage is multiplied the next is already on its way from device memory.
#ifndef ARENAC_RUNTIME_CUDA_TILE_CUH
#define ARENAC_RUNTIME_CUDA_TILE_CUH

#include "runtime/cuda/element.cuh"

namespace arenac {

constexpr int PATCH = WIDE;
constexpr int ROW_LANES = 16; // the threads that share a row of a tile; they lie in one warp
constexpr int TILE_COLUMNS = ROW_LANES * PATCH;

constexpr int tile_threads(int rows) { return rows / PATCH * ROW_LANES; }
// Where this thread's patch begins in the tile.
AC_DEVICE int patch_row(int height = PATCH) { return (int)threadIdx.x / ROW_LANES * height; }
AC_DEVICE int patch_column() { return (int)threadIdx.x % ROW_LANES * PATCH; }

using Strip = Pack<float, PATCH>;
template <int Height> struct PatchOf { Strip rows[Height]; };
using Patch = PatchOf<PATCH>;

// Shared memory for `Lines` rows or columns. The padding spreads a line over the banks.
template <int Depth, int Lines> struct Stage {
  Strip strips[Depth][Lines / PATCH + 1];
  AC_DEVICE float &at(int depth, int line) { return strips[depth][line / PATCH].at[line % PATCH]; }
  // Neighbouring lines, from a multiple of their number.
  template <int Count> AC_DEVICE Pack<float, Count> &lines(int depth, int first) {
    return *reinterpret_cast<Pack<float, Count> *>(&at(depth, first));
  }
};

template <int Depth, int Rows, int Height>
AC_DEVICE void multiply_stages(Stage<Depth, Rows> &left, const Stage<Depth, TILE_COLUMNS> &right,
                               PatchOf<Height> &sums) {
  int row = patch_row(Height), column = patch_column() / PATCH;
  AC_UNROLL_BY(16) for (int k = 0; k < Depth; k++) {
    Pack<float, Height> a = left.template lines<Height>(k, row);
    Strip b = right.strips[k][column];
    AC_UNROLL for (int i = 0; i < Height; i++) {
      AC_UNROLL for (int j = 0; j < PATCH; j++) sums.rows[i].at[j] += a.at[i] * b.at[j];
    }
  }
}

// Whether neighbours in memory are lines, as in the operands of a weight's gradient. A Source for
// which that may hold has an overload.
template <typename Source> AC_DEVICE bool lines_adjoin(const Source &) { return false; }

// One thread's share in staging an operand: one step of depth of a few lines. Neighbouring threads
// take neighbouring depths, which is how packed weights and channels-last images lie, or else
// lines.
//
// A Source has line(i) and depth(k), which work out what they can of an address, and read(line,
// depth), which gives zero outside the operand.
template <typename Source, int Lines, int Threads> struct Stager {
  static constexpr int SPACING = Threads / AC_TILE_DEPTH, SHARE = (Lines - 1) / SPACING + 1;
  static_assert(Threads % AC_TILE_DEPTH == 0 && (Lines % SPACING == 0 || SHARE == 1),
                "tile sizes must divide");

  const Source &source;
  typename Source::Line lines[SHARE];
  float values[SHARE];

  AC_DEVICE int own_depth() const {
    int thread = (int)threadIdx.x;
    return lines_adjoin(source) ? thread / SPACING : thread % AC_TILE_DEPTH;
  }
  AC_DEVICE int own_line(int i) const {
    int thread = (int)threadIdx.x;
    return (lines_adjoin(source) ? thread % SPACING : thread / AC_TILE_DEPTH) + i * SPACING;
  }

  AC_DEVICE Stager(const Source &from, int first_line) : source(from) {
    AC_UNROLL for (int i = 0; i < SHARE; i++) lines[i] = source.line(first_line + own_line(i));
  }
  AC_DEVICE void fetch(int first_depth) {
    auto depth = source.depth(first_depth + own_depth());
    AC_UNROLL for (int i = 0; i < SHARE; i++) values[i] = source.read(lines[i], depth);
  }
  AC_DEVICE void put(Stage<AC_TILE_DEPTH, Lines> &stage) const {
    AC_UNROLL for (int i = 0; i < SHARE; i++) {
      if (Lines >= SPACING || own_line(i) < Lines) stage.at(own_depth(), own_line(i)) = values[i];
    }
  }
};

template <int Rows> struct Stages {
  Stage<AC_TILE_DEPTH, Rows> left;
  Stage<AC_TILE_DEPTH, TILE_COLUMNS> right;
};

// This thread's patch of the tile at (first_row, first_column). It ends with a barrier.
template <int Height = PATCH, int Rows, typename Left, typename Right>
AC_DEVICE PatchOf<Height> multiply_tile(Stages<Rows> &stages, const Left &left, int first_row,
                                        const Right &right, int first_column, int depth) {
  constexpr int THREADS = Rows / Height * ROW_LANES;
  Stager<Left, Rows, THREADS> rows(left, first_row);
  Stager<Right, TILE_COLUMNS, THREADS> columns(right, first_column);
  PatchOf<Height> sums = {};
  rows.fetch(0);
  columns.fetch(0);
  for (int next = AC_TILE_DEPTH; next - AC_TILE_DEPTH < depth; next += AC_TILE_DEPTH) {
    rows.put(stages.left);
    columns.put(stages.right);
    __syncthreads();
    rows.fetch(next);
    columns.fetch(next);
    multiply_stages(stages.left, stages.right, sums);
    __syncthreads();
  }
  return sums;
}

// A strided matrix as a Source.
template <typename T> struct Matrix {
  using Line = int; // an offset, or -1 outside
  const T *data;
  int lines, line_stride, depths, depth_stride;

  // The one at `batch`, with its lines along `axis` and its depth along the other of the last two.
  AC_DEVICE Matrix(const AcCudaTensor &tensor, const void *base, Index batch, int axis)
      : data(static_cast<const T *>(base) + locate(tensor, batch)), lines(tensor.extents[axis]),
        line_stride(tensor.strides[axis]),
        depths(tensor.extents[AC_CUDA_ROW + AC_CUDA_COLUMN - axis]),
        depth_stride(tensor.strides[AC_CUDA_ROW + AC_CUDA_COLUMN - axis]) {}

  AC_DEVICE int line(int i) const { return i < lines ? i * line_stride : -1; }
  AC_DEVICE int depth(int k) const { return k < depths ? k * depth_stride : -1; }
  AC_DEVICE float read(int line_at, int depth_at) const {
    return (line_at | depth_at) < 0 ? 0.0f : (float)data[line_at + depth_at];
  }
};

// One that may lie either way round.
template <typename T> struct AnyMatrix : Matrix<T> { using Matrix<T>::Matrix; };
template <typename T> AC_DEVICE bool lines_adjoin(const AnyMatrix<T> &matrix) {
  return matrix.line_stride == 1;
}

// The tiles of a batch of results, one a block.
struct Tiling {
  int tile_rows, tile_columns, down, across;

  struct Place {
    int batch, row, column;
  };

  Tiling(int rows, int columns, int rows_a_tile, int columns_a_tile)
      : tile_rows(rows_a_tile), tile_columns(columns_a_tile), down(blocks_of(rows, rows_a_tile)),
        across(blocks_of(columns, columns_a_tile)) {}
  int64_t blocks(int batches) const { return (int64_t)batches * down * across; }
  AC_DEVICE Place place() const {
    int block = (int)blockIdx.x, strip = block / across;
    return {strip / down, strip % down * tile_rows, block % across * tile_columns};
  }
};

} // namespace arenac
#endif
