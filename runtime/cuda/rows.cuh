// The threads that share a row of a softmax or a normalisation, forward or backward.
#ifndef ARENAC_RUNTIME_CUDA_ROWS_CUH
#define ARENAC_RUNTIME_CUDA_ROWS_CUH

#include "runtime/cuda/element.cuh"
#include "runtime/cuda/sharing.h"

namespace arenac {

inline int team_size(const AcCudaRows &rows, int width) {
  if (rows.length > AC_WARP_ROW_LIMIT) return AC_ROW_THREADS;
  int size = 1;
  while (size < AC_WARP && size * width < rows.length) size *= 2;
  return size;
}

// Few rows are spread over more and smaller blocks.
inline int block_size(const AcCudaRows &rows, int team) {
  bool are_few = blocks_of(rows.count, AC_ROW_THREADS / team) < AC_CUDA_BUSY_BLOCKS;
  return are_few && team <= AC_WARP ? AC_WARP : AC_ROW_THREADS;
}

template <typename P> struct Team {
  int size, begin, length; // a team past the last row has no elements, but still takes part

  AC_DEVICE Team(const AcCudaRows &rows, int threads) : size(threads) {
    int row = (int)blockIdx.x * ((int)blockDim.x / size) + (int)threadIdx.x / size;
    begin = row < rows.count ? row * rows.length : 0;
    length = row < rows.count ? rows.length : 0;
  }

  // Calls visit(column, values) for this thread's packs of the row.
  template <typename Visit> AC_DEVICE void each(const void *x, Visit visit) const {
    for (int column = (int)threadIdx.x % size * P::width; column < length;
         column += size * P::width)
      visit(column, load<P>(x, begin + column));
  }

  // Combines term(element) over the row.
  template <typename Combine, typename Term>
  AC_DEVICE float reduce(const void *x, float result, Combine combine, Term term) const {
    each(x, [&](int, Floats<P> values) {
      AC_UNROLL for (float value : values.at) result = combine(result, term(value));
    });
    return gather(result, combine);
  }

  // Combines what each of the threads has, for all of them.
  template <typename Combine> AC_DEVICE float gather(float result, Combine combine) const {
    __shared__ float partial[AC_ROW_THREADS / AC_WARP];
    if (size <= AC_WARP) return combine_lanes(result, size, combine);
    result = combine_lanes(result, AC_WARP, combine);
    if (threadIdx.x % AC_WARP == 0) partial[threadIdx.x / AC_WARP] = result;
    __syncthreads();
    result = partial[0];
    for (int warp = 1; warp < AC_ROW_THREADS / AC_WARP; warp++)
      result = combine(result, partial[warp]);
    __syncthreads();
    return result;
  }
};

// The scales or shifts of a pack, which is all one element's unless they do not repeat.
template <typename P>
AC_DEVICE Floats<P> load_spread(const void *data, AcCudaSpread spread, int length, int begin,
                                int column) {
  int position = begin + column;
  if (spread.repeat == 1)
    return load<P>(data, spread.period == length ? column : position % spread.period);
  float value = load_one<typename P::Element>(data, position / spread.repeat % spread.period);
  Floats<P> values;
  AC_UNROLL for (float &each : values.at) each = value;
  return values;
}

inline bool spread_has_packs(const void *data, AcCudaSpread spread) {
  return !data || (spread.repeat == 1 ? spread.period : spread.repeat) % WIDE == 0;
}

inline bool rows_have_packs(const AcCudaRows &rows) {
  return rows.length % WIDE == 0 && rows.alignment >= WIDE * ac_cuda_size(rows.type);
}

} // namespace arenac
#endif
