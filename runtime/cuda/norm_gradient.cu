// The gradient of a normalisation by its input. A row's team (rows.cuh) finds its statistics again
// and then the two means that the gradient needs, so all passes but the first hit the cache. A
// thread reads only what it will write, and the result may replace x or dy.
#include "runtime/cuda/channels.cuh"
#include "runtime/cuda/rows.cuh"

namespace arenac {
namespace {

template <typename P>
__global__ void __launch_bounds__(AC_ROW_THREADS)
    differentiate_rows(AcCudaNormalize how, int threads, const void *x, const void *scale,
                       const void *dy, void *dx) {
  Team<P> team(how.rows, threads);
  float length = (float)how.rows.length, mean = 0;
  if (how.centered) mean = team.reduce(x, 0, Sum(), [](float value) { return value; }) / length;
  float squares =
      team.reduce(x, 0, Sum(), [=](float value) { return (value - mean) * (value - mean); });
  float factor = 1 / sqrtf(squares / length + how.epsilon);

  // The gradient by the row as it is before its scale.
  auto by_standard = [&](int column) {
    P values = load<P>(dy, team.begin + column);
    if (!scale) return values;
    P scales = load_spread<P>(scale, how.scale, how.rows.length, team.begin, column);
    AC_UNROLL for (int i = 0; i < P::width; i++) values.at[i] *= scales.at[i];
    return values;
  };
  float common = 0, along = 0; // its parts that the mean and the variance take away
  team.each(x, [&](int column, P values) {
    P g = by_standard(column);
    AC_UNROLL for (int i = 0; i < P::width; i++) {
      common += g.at[i], along += g.at[i] * ((values.at[i] - mean) * factor);
    }
  });
  common = how.centered ? team.gather(common, Sum()) / length : 0;
  along = team.gather(along, Sum()) / length;
  team.each(x, [&](int column, P values) {
    P g = by_standard(column);
    AC_UNROLL for (int i = 0; i < P::width; i++) {
      g.at[i] = (g.at[i] - (values.at[i] - mean) * factor * along - common) * factor;
    }
    store<P>(dx, team.begin + column, g);
  });
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_norm_gradient(AcRun *run, const AcCudaNormalize *normalize, const void *x,
                           const void *scale, const void *dy, void *dx) {
  const AcCudaRows &rows = normalize->rows;
  with_flag(rows_have_packs(rows) && spread_has_packs(scale, normalize->scale), [&](auto wide) {
    using P = PackIf<decltype(wide)::value>;
    int team = team_size(rows, P::width), threads = block_size(rows, team);
    ac_launch_blocks(run, differentiate_rows<P>, blocks_of(rows.count, threads / team), threads,
                     *normalize, team, x, scale, dy, dx);
  });
}
