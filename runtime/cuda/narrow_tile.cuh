// Any narrow product, a square tile to a block of four warps. T is what the warps multiply: int8,
// or the floats of x, which the weights become on their way into shared memory.
//
// In a large tile each warp has a quarter of the results. A small one is for products that would
// leave the card idle: each warp has all its results, over a quarter of the depth. Either way a
// thread stages one chunk of four rows and four columns, while the stage before is multiplied.
#ifndef ARENAC_RUNTIME_CUDA_NARROW_TILE_CUH
#define ARENAC_RUNTIME_CUDA_NARROW_TILE_CUH

#include "runtime/cuda/narrow_epilogue.cuh"
#include "runtime/cuda/narrow_factors.cuh"
#include "runtime/cuda/sharing.h"
#include "runtime/cuda/slab.cuh"
#include "runtime/cuda/tile.cuh"

namespace arenac {

constexpr int TILE_WARPS = 4, TILE_THREADS = TILE_WARPS * AC_WARP, OWN_LINES = 4;
constexpr int SMALL_SIDE = SLAB_LINES, LARGE_SIDE = 2 * SLAB_LINES;

// How much of a line one stage holds.
__host__ AC_DEVICE int stage_chunks(int side) { return TILE_THREADS * OWN_LINES / side; }

template <typename T> struct TileMemory {
  // A spare line after each slab, and spare columns in each patch, spread accesses over the banks.
  static constexpr int LINES = TILE_WARPS * (SMALL_SIDE + 1);
  union {
    SlabLine stages[2][LINES]; // of x and the weights
    alignas(16) SumOf<T> patches[TILE_WARPS][SLAB_LINES][SLAB_LINES + 8];
  };
  InputRow inputs[LARGE_SIDE];
  ResultRow results[LARGE_SIDE];
  uint32_t totals[2][LARGE_SIDE]; // of each line of codes
};
enum { ROWS, COLUMNS };

// A piece of `bits` that repeats a word.
AC_DEVICE Chunk repeated(uint32_t word, int bits) {
  const uint32_t late = bits > 64 ? word : 0;
  return {word >> max(32 - bits, 0), bits > 32 ? word : 0, late, late};
}

// Puts a piece of at most 64 bits in its place.
AC_DEVICE void insert(Chunk &chunk, Chunk piece, int bit) {
  AC_UNROLL for (int i = 0; i < Chunk::width; i++) {
    chunk.at[i] |= i == bit / 32 ? piece.at[0] << bit % 32 : i == bit / 32 + 1 ? piece.at[1] : 0;
  }
}

AC_DEVICE Chunk nibbles_as_bytes(Chunk nibbles) {
  Chunk bytes;
  AC_UNROLL for (int i = 0; i < Chunk::width; i++) {
    uint32_t word = field_of<16>(nibbles, i);
    word = (word | word << 8) & 0x00ff00ff;
    bytes.at[i] = (word | word << 4) & 0x0f0f0f0f;
  }
  return bytes;
}

// One thread's view of its block's tile. Lines past the edges repeat the last, and are not stored.
template <typename T> struct Tile {
  static constexpr int STEPS = CHUNK_OF<T>; // of depth, in a chunk

  TileMemory<T> &memory;
  const Factors &factors;
  const Narrow &narrow;
  const SignedCodes codes;
  const Tiling::Place place;
  const int side, piece;
  const int chunks = stage_chunks(side), own_chunk = (int)threadIdx.x % chunks;
  const int first_line = (int)threadIdx.x / chunks;
  Chunk fetched[2][OWN_LINES] = {};
  uint32_t totals[2][OWN_LINES] = {};
  SlabSums<T> sums = {};

  AC_DEVICE int own_line(int i) const { return first_line + i * (side / OWN_LINES); }
  AC_DEVICE int own_column(int i) const {
    return min(place.column + own_line(i), factors.group.outputs - 1);
  }
  AC_DEVICE SlabLine *slab(int factor, int number) const {
    return &memory.stages[factor][number * (side + 1)];
  }
  AC_DEVICE Chunk &staged(int factor, int i) const {
    return slab(factor, own_chunk / QUAD)[own_line(i)][own_chunk % QUAD];
  }

  AC_DEVICE void find_rows() const {
    const int row = (int)threadIdx.x;
    if (row >= side) return;
    const Index pixel = factors.pixel(min(place.row + row, factors.rows - 1));
    memory.inputs[row] = factors.input_row(pixel);
    memory.results[row] = result_row(narrow, pixel);
  }

  // Calls take(its place in `fetched`, piece, bits of an element) for each own line. Past the depth
  // the weights are staged as zeros.
  template <typename Take> AC_DEVICE void read_pieces(int k, int count, Take take) {
    const Depth at = factors.depth(k);
    const Chunk padding = repeated(IS_CODE<T> ? codes.padding() : 0, count * BITS_OF<T>);
    const Chunk zeros = repeated(codes.weight_flip, count * narrow.weight_bits);
    AC_UNROLL for (int i = 0; i < OWN_LINES; i++) {
      take(fetched[ROWS][i], factors.read_input<T>(memory.inputs[own_line(i)], at, count, padding),
           BITS_OF<T>);
      take(fetched[COLUMNS][i], factors.read_weights(own_column(i), at, count, zeros),
           narrow.weight_bits);
    }
  }

  AC_DEVICE void fetch(int first_depth) {
    const int k = first_depth + own_chunk * STEPS;
    if (piece == STEPS) return read_pieces(k, STEPS, [](Chunk &to, Chunk all, int) { to = all; });
    memset(fetched, 0, sizeof fetched);
    AC_UNROLL_BY(1) for (int step = 0; step < STEPS; step += piece) {
      read_pieces(k + step, piece,
                  [=](Chunk &to, Chunk part, int bits) { insert(to, part, step * bits); });
    }
  }

  AC_DEVICE void put_codes(int i) {
    const Chunk raw = fetched[COLUMNS][i], x = flipped(fetched[ROWS][i], codes.x_flip);
    const Chunk weights =
        narrow.weight_bits == 4 ? nibbles_as_bytes(raw) : flipped(raw, codes.weight_flip);
    staged(ROWS, i) = x;
    staged(COLUMNS, i) = weights;
    totals[ROWS][i] += codes.total(x, codes.x_zero);
    totals[COLUMNS][i] += codes.total(weights, 0);
  }

  // A chunk that straddles blocks is staged as its codes, which every float type holds exactly, and
  // then scaled an element at a time.
  AC_DEVICE void put_floats(int i, int k) {
    const int channel = factors.channel(own_column(i)), left = factors.group.depth - k;
    const int block = left > 0 ? narrow.block_of(k) : 0;
    const bool straddles = narrow.block % STEPS != 0;
    const float scale = straddles ? 1 : narrow.scale_of(channel, block);
    const Pack<float, STEPS> centered = centered_weights<STEPS>(
        narrow, fetched[COLUMNS][i], straddles ? 0 : narrow.zero_of(channel, block));
    Pack<T, STEPS> weights;
    AC_UNROLL for (int step = 0; step < STEPS; step++) {
      weights.at[step] = T(step < left ? centered.at[step] * scale : 0);
    }
    staged(ROWS, i) = fetched[ROWS][i];
    staged(COLUMNS, i) = bits_as<Chunk>(weights);
    T *to = reinterpret_cast<T *>(&staged(COLUMNS, i));
    AC_UNROLL_BY(1) for (int step = 0; straddles && step < min(left, STEPS); step++) {
      const int own = narrow.block_of(k + step);
      to[step] = T((to[step] - narrow.zero_of(channel, own)) * narrow.scale_of(channel, own));
    }
  }

  AC_DEVICE void put(int first_depth) {
    AC_UNROLL for (int i = 0; i < OWN_LINES; i++) {
      if constexpr (IS_CODE<T>)
        put_codes(i);
      else
        put_floats(i, first_depth + own_chunk * STEPS);
    }
  }

  AC_DEVICE void multiply(int first_depth) {
    const int warp = (int)threadIdx.x / AC_WARP;
    const bool is_large = side == LARGE_SIDE;
    const int row = is_large ? warp / 2 * SLAB_LINES : 0;
    const int column = is_large ? warp % 2 * SLAB_LINES : 0;
    const int slabs = blocks_of(factors.group.depth - first_depth, QUAD * STEPS);
    const int end = min(slabs, is_large ? chunks / QUAD : warp + 1);
    AC_UNROLL_BY(1) for (int number = is_large ? 0 : warp; number < end; number++) {
      multiply_slabs<TILE_WARPS>(slab(ROWS, number) + row, slab(COLUMNS, number) + column, sums);
    }
  }

  // Through shared memory, so that a thread finishes neighbouring columns.
  AC_DEVICE void publish() const {
    auto &patch = memory.patches[threadIdx.x / AC_WARP];
    AC_UNROLL for (int i = 0; i < OCTETS; i++) {
      AC_UNROLL for (int j = 0; j < OCTETS; j++) {
        SumOf<T> *to = &patch[8 * i + lane_line()][8 * j + lane_pair()];
        *reinterpret_cast<Pair<SumOf<T>> *>(to) = sums.at[i][j];
      }
    }
    if constexpr (IS_CODE<T>) {
      AC_UNROLL for (int i = 0; i < OWN_LINES; i++) {
        AC_UNROLL for (int factor = ROWS; factor <= COLUMNS; factor++) {
          const uint32_t total = total_of_lanes(totals[factor][i], chunks);
          if (own_chunk == 0) memory.totals[factor][own_line(i)] = total;
        }
      }
    }
  }

  template <int Width> AC_DEVICE Pack<SumOf<T>, Width> published(int row, int column) const {
    auto of_warp = [&](int warp) {
      return *reinterpret_cast<Pack<SumOf<T>, Width> *>(
          &memory.patches[warp][row % SLAB_LINES][column % SLAB_LINES]);
    };
    Pack<SumOf<T>, Width> whole = of_warp(row / SLAB_LINES * 2 + column / SLAB_LINES);
    for (int warp = 1; side == SMALL_SIDE && warp < TILE_WARPS; warp++)
      add_to(whole, of_warp(warp));
    return whole;
  }

  template <int Width> AC_DEVICE void finish() const {
    const int across = side / Width, column = (int)threadIdx.x % across * Width;
    const int channel = factors.channel(place.column + column);
    const int rows = min(side, factors.rows - place.row);
    if (place.column + column >= factors.group.outputs) return;
    AC_UNROLL_BY(1) for (int row = threadIdx.x / across; row < rows; row += TILE_THREADS / across) {
      Pack<SumOf<T>, Width> whole = published<Width>(row, column);
      if constexpr (IS_CODE<T>) {
        AC_UNROLL for (int i = 0; i < Width; i++) {
          whole.at[i] += codes.correction(narrow, channel + i, memory.totals[ROWS][row],
                                          memory.totals[COLUMNS][column + i]);
        }
      }
      finish_row(narrow, memory.results[row], channel, whole);
    }
  }
};

template <typename T>
__global__ void __launch_bounds__(TILE_THREADS, 3)
    tiled_narrow(const __grid_constant__ Narrow narrow, Tiling tiling, int piece, bool is_wide) {
  __shared__ TileMemory<T> memory;
  const Tiling::Place place = tiling.place();
  const Factors factors(narrow, place.batch);
  if (place.row >= factors.rows) return; // a later phase may have fewer
  Tile<T> tile = {memory, factors, narrow, SignedCodes(narrow), place, tiling.tile_rows, piece};
  const int depth = factors.group.depth, stage = tile.chunks * tile.STEPS;
  tile.find_rows();
  __syncthreads();
  for (int k = 0; k - stage < depth; k += stage) {
    if (k < depth) tile.fetch(k);
    if (k > 0) tile.multiply(k - stage);
    __syncthreads();
    if (k < depth)
      tile.put(k);
    else
      tile.publish();
    __syncthreads();
  }
  if (is_wide)
    tile.template finish<WIDE>();
  else
    tile.template finish<1>();
}

template <typename T> void launch_tiled_narrow(AcRun *run, const Narrow &narrow) {
  const AcCudaConv &conv = narrow.conv;
  const AcCudaTensor &y = conv.product.y;
  const int matrices = ac_cuda_present(&narrow.matrices) ? ac_cuda_count(&y, AC_CUDA_ROW) : 1;
  const int columns = y.extents[AC_CUDA_COLUMN] / conv.groups;
  int products = matrices * conv.groups, rows = y.extents[0]; // of the largest phase
  int depth = conv.product.a.extents[AC_CUDA_COLUMN] / conv.groups;
  for (int axis = 0; axis < AC_CUDA_SPATIAL; axis++) {
    const int phases = phase_count(conv, axis);
    products *= phases;
    rows *= blocks_of(y.extents[axis + 1], phases);
    depth *= blocks_of(conv.window.size[axis], phases);
  }
  const Tiling large(rows / matrices, columns, LARGE_SIDE, LARGE_SIDE);
  const bool is_shallow = depth <= stage_chunks(LARGE_SIDE) * CHUNK_OF<T>;
  const bool fills_card = large.blocks(products) >= AC_CUDA_BUSY_BLOCKS &&
                          rows / matrices > SMALL_SIDE && columns > SMALL_SIDE;
  const Tiling tiling =
      is_shallow || fills_card ? large : Tiling(rows / matrices, columns, SMALL_SIDE, SMALL_SIDE);
  ac_launch_blocks(run, tiled_narrow<T>, tiling.blocks(products), TILE_THREADS, narrow, tiling,
                   widest_depth(narrow, CHUNK_OF<T>), finishes_wide(narrow, columns));
}

} // namespace arenac
#endif
