// Softmax and normalisation. A team of threads takes each row: part of a warp for a short one, a
// warp for most, a block for a long one. A thread reads and writes only its own elements, so the
// later passes hit the cache and the result may replace the input.
//
// Rows so few and long that this would leave the card idle are first summarised by a reduction,
// into the workspace, and then transformed by as many threads as they have packs.
#include "runtime/cuda/rows.cuh"
#include "runtime/cuda/teams.cuh"

namespace arenac {
namespace {

struct Softmax {
  using Summary = Weights;
  AcCudaSoftmax how;

  AC_DEVICE Weights identity() const { return {-INFINITY, 0}; }
  AC_DEVICE Weights summary_of(float value) const { return {value, 1}; }
  AC_DEVICE Weights combine(Weights a, Weights b) const { return a.with(b); }

  template <typename P> AC_DEVICE Weights summarise(const Team<P> &team, const void *x) const {
    float top = team.reduce(x, -INFINITY, Largest(), [](float value) { return value; });
    return {top, team.reduce(x, 0, Sum(), [=](float value) { return ac_exp_f32(value - top); })};
  }

  // Returns a function that transforms the pack at a column of the row that starts at `begin`.
  template <typename P> AC_DEVICE auto transform(Weights row, int) const {
    float factor = 1 / row.total, logarithm = logf(row.total);
    return [=](int, Floats<P> values) {
      AC_UNROLL for (float &value : values.at) {
        value = how.logarithm ? value - row.top - logarithm : ac_exp_f32(value - row.top) * factor;
      }
      return values;
    };
  }
};

struct Normalize {
  struct Summary {
    float count, mean, squares; // the last is of the distances from the mean
  };
  AcCudaNormalize how;
  const void *scale, *shift;

  AC_DEVICE Summary identity() const { return {}; }
  AC_DEVICE Summary summary_of(float value) const {
    return how.centered ? Summary{1, value, 0} : Summary{1, 0, value * value};
  }
  AC_DEVICE Summary combine(Summary a, Summary b) const {
    if (b.count == 0) return a;
    float count = a.count + b.count, gap = b.mean - a.mean, move = gap * (b.count / count);
    return {count, a.mean + move, a.squares + b.squares + gap * a.count * move};
  }

  template <typename P> AC_DEVICE Summary summarise(const Team<P> &team, const void *x) const {
    float length = (float)how.rows.length, mean = 0;
    if (how.centered) mean = team.reduce(x, 0, Sum(), [](float value) { return value; }) / length;
    return {length, mean,
            team.reduce(x, 0, Sum(), [=](float value) { return (value - mean) * (value - mean); })};
  }

  template <typename P> AC_DEVICE auto transform(Summary row, int begin) const {
    float factor = 1 / sqrtf(row.squares / row.count + how.epsilon);
    return [=](int column, Floats<P> values) {
      AC_UNROLL for (float &value : values.at) value = (value - row.mean) * factor;
      if (scale) {
        Floats<P> scales = load_spread<P>(scale, how.scale, how.rows.length, begin, column);
        AC_UNROLL for (int i = 0; i < P::width; i++) values.at[i] *= scales.at[i];
      }
      if (shift) add_to(values, load_spread<P>(shift, how.shift, how.rows.length, begin, column));
      return values;
    };
  }
};

template <typename Operation, typename P>
__global__ void __launch_bounds__(AC_ROW_THREADS)
    transform_rows(Operation operation, int threads, const void *x, void *y) {
  Team<P> team(operation.how.rows, threads);
  auto transform = operation.template transform<P>(operation.summarise(team, x), team.begin);
  team.each(x, [&](int column, Floats<P> values) {
    store<P>(y, team.begin + column, transform(column, values));
  });
}

template <typename Operation, typename T> struct RowTerms : Operation {
  using Index = int;
  using Total = typename Operation::Summary;
  const void *x;
  Total *summaries;

  AC_DEVICE Total term(int row, int at) const {
    return this->summary_of(load_one<T>(x, row * this->how.rows.length + at));
  }
  AC_DEVICE void store(int row, Total summary) const { summaries[row] = summary; }
};

template <typename Operation, typename P>
__global__ void transform_summarised(Operation operation,
                                     const typename Operation::Summary *summaries, const void *x,
                                     void *y) {
  int length = operation.how.rows.length;
  AC_GRID_STRIDE (int, pack, operation.how.rows.count * length / P::width) {
    int position = pack * P::width, row = position / length;
    auto transform = operation.template transform<P>(summaries[row], row * length);
    store<P>(y, position, transform(position % length, load<P>(x, position)));
  }
}

template <typename Operation>
void launch(AcRun *run, Operation operation, bool may_be_wide, const void *x, void *y,
            void *workspace) {
  static_assert(sizeof(typename Operation::Summary) <= AC_CUDA_ROW_SUMMARY_BYTES, "as planned");
  const AcCudaRows &rows = operation.how.rows;
  with_pack(rows.type, may_be_wide && rows_have_packs(rows), [&](auto pack) {
    using P = decltype(pack);
    if (ac_cuda_rows_workspace(rows.count, rows.length) == 0) {
      int team = team_size(rows, P::width), threads = block_size(rows, team);
      return ac_launch_blocks(run, transform_rows<Operation, P>,
                              blocks_of(rows.count, threads / team), threads, operation, team, x,
                              y);
    }
    auto *summaries = static_cast<typename Operation::Summary *>(workspace);
    ac_cuda_reduce(run, RowTerms<Operation, typename P::Element>{operation, x, summaries},
                   ac_cuda_teams(rows.count, rows.length, true), summaries + rows.count);
    ac_launch(run, transform_summarised<Operation, P>, rows.count * rows.length / P::width,
              operation, summaries, x, y);
  });
}

} // namespace
} // namespace arenac

using namespace arenac;

void ac_cuda_softmax(AcRun *run, const AcCudaSoftmax *softmax, const void *x, void *y,
                     void *workspace) {
  launch(run, Softmax{*softmax}, true, x, y, workspace);
}

void ac_cuda_normalize(AcRun *run, const AcCudaNormalize *normalize, const void *x,
                       const void *scale, const void *shift, void *y, void *workspace) {
  bool wide =
      spread_has_packs(scale, normalize->scale) && spread_has_packs(shift, normalize->shift);
  launch(run, Normalize{*normalize, scale, shift}, wide, x, y, workspace);
}
