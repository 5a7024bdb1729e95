// Softmax and normalisation. A team of threads takes each row: part of a warp for a short one, a
// warp for most, a block for a long one. A thread reads and writes only its own elements, so the
// later passes hit the cache and the result may replace the input.
#include "runtime/cuda/element.cuh"

namespace arenac {
namespace {

int team_size(const AcCudaRows &rows, int width) {
  if (rows.length > AC_WARP_ROW_LIMIT) return AC_ROW_THREADS;
  int size = 1;
  while (size < AC_WARP && size * width < rows.length) size *= 2;
  return size;
}

template <typename P> struct Team {
  int size, begin, length; // a team past the last row has no elements, but still takes part

  AC_DEVICE Team(const AcCudaRows &rows, int threads) : size(threads) {
    int row = (int)blockIdx.x * (AC_ROW_THREADS / size) + (int)threadIdx.x / size;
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
    __shared__ float partial[AC_ROW_THREADS / AC_WARP];
    each(x, [&](int, Floats<P> values) {
      AC_UNROLL for (float value : values.at) result = combine(result, term(value));
    });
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

template <typename P>
__global__ void __launch_bounds__(AC_ROW_THREADS)
    softmax_rows(AcCudaSoftmax softmax, int threads, const void *x, void *y) {
  Team<P> team(softmax.rows, threads);
  float top = team.reduce(x, -INFINITY, Largest(), [](float value) { return value; });
  float total = team.reduce(x, 0, Sum(), [=](float value) { return ac_exp_f32(value - top); });
  float factor = 1 / total, logarithm = logf(total);
  team.each(x, [&](int column, Floats<P> values) {
    AC_UNROLL for (float &value : values.at) {
      value = softmax.logarithm ? value - top - logarithm : ac_exp_f32(value - top) * factor;
    }
    store<P>(y, team.begin + column, values);
  });
}

// The scales or shifts of a pack, which is all one element's unless they do not repeat.
template <typename P>
AC_DEVICE Floats<P> load_spread(const void *data, AcCudaSpread spread, const Team<P> &team,
                                int column) {
  int position = team.begin + column;
  if (spread.repeat == 1)
    return load<P>(data, spread.period == team.length ? column : position % spread.period);
  float value = load_one<typename P::Element>(data, position / spread.repeat % spread.period);
  Floats<P> values;
  AC_UNROLL for (float &each : values.at) each = value;
  return values;
}

bool spread_has_packs(const void *data, AcCudaSpread spread) {
  return !data || (spread.repeat == 1 ? spread.period : spread.repeat) % WIDE == 0;
}

template <typename P>
__global__ void __launch_bounds__(AC_ROW_THREADS)
    normalize_rows(AcCudaNormalize normalize, int threads, const void *x, const void *scale,
                   const void *shift, void *y) {
  Team<P> team(normalize.rows, threads);
  float length = (float)normalize.rows.length, mean = 0;
  if (normalize.centered)
    mean = team.reduce(x, 0, Sum(), [](float value) { return value; }) / length;
  float squares =
      team.reduce(x, 0, Sum(), [=](float value) { return (value - mean) * (value - mean); });
  float factor = 1 / sqrtf(squares / length + normalize.epsilon);
  team.each(x, [&](int column, Floats<P> values) {
    AC_UNROLL for (float &value : values.at) value = (value - mean) * factor;
    if (scale) {
      Floats<P> scales = load_spread(scale, normalize.scale, team, column);
      AC_UNROLL for (int i = 0; i < P::width; i++) values.at[i] *= scales.at[i];
    }
    if (shift) add_to(values, load_spread(shift, normalize.shift, team, column));
    store<P>(y, team.begin + column, values);
  });
}

bool rows_have_packs(const AcCudaRows &rows) {
  return rows.length % WIDE == 0 && rows.alignment >= WIDE * ac_cuda_size(rows.type);
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_softmax(AcRun *run, const AcCudaSoftmax *softmax, const void *x, void *y) {
  const AcCudaRows &rows = softmax->rows;
  with_pack(rows.type, rows_have_packs(rows), [&](auto pack) {
    int team = team_size(rows, pack.width);
    ac_launch_blocks(run, softmax_rows<decltype(pack)>,
                     blocks_of(rows.count, AC_ROW_THREADS / team), AC_ROW_THREADS, *softmax, team,
                     x, y);
  });
}

void ac_cuda_normalize(AcRun *run, const AcCudaNormalize *normalize, const void *x,
                       const void *scale, const void *shift, void *y) {
  const AcCudaRows &rows = normalize->rows;
  bool wide = rows_have_packs(rows) && spread_has_packs(scale, normalize->scale) &&
              spread_has_packs(shift, normalize->shift);
  with_pack(rows.type, wide, [&](auto pack) {
    int team = team_size(rows, pack.width);
    ac_launch_blocks(run, normalize_rows<decltype(pack)>,
                     blocks_of(rows.count, AC_ROW_THREADS / team), AC_ROW_THREADS, *normalize, team,
                     x, scale, shift, y);
  });
}
