// Stable sorts, and scatters, which are sorts of their updates by where they land.
//
//   sort_tiles   a block sorts a tile of a line in shared memory, and keeps its first `count`
//   merge_runs   makes one run of several, until a line is one run. A position's new place is the
//                number of those before it, which a lane for each run finds by bisection.
//
// Positions break ties, so no two elements are equal and there is one right answer. The first
// element alone is found by a reduction. `Keys` describes the operands, and is generated:
//
//   key(line, at)            a uint64_t; the least comes first
//   put(line, place, at)     the result: position `at` comes at `place`
#ifndef ARENAC_RUNTIME_CUDA_SORT_CUH
#define ARENAC_RUNTIME_CUDA_SORT_CUH

#include "runtime/cuda/teams.cuh"

namespace arenac {

struct Ranked {
  uint64_t key;
  int at;
  AC_DEVICE bool precedes(Ranked other) const {
    return key != other.key ? key < other.key : at < other.at;
  }
};
static_assert(sizeof(Ranked) == AC_CUDA_RANKED_BYTES, "the plan counts on it");

template <typename Keys> struct FirstOf {
  using Index = int;
  using Total = Ranked;
  Keys keys;
  AC_DEVICE Ranked identity() const { return {UINT64_MAX, INT32_MAX}; }
  AC_DEVICE Ranked combine(Ranked a, Ranked b) const { return b.precedes(a) ? b : a; }
  AC_DEVICE Ranked term(int line, int at) const { return {keys.key(line, at), at}; }
  AC_DEVICE void store(int line, Ranked first) const { keys.put(line, 0, first.at); }
};

// Runs in the workspace, one after another without gaps.
struct RunList {
  int *positions;
  int kept; // by each line
  AC_DEVICE void put(int line, int place, int at) const { positions[line * kept + place] = at; }
};

AC_DEVICE int run_count(AcCudaRuns runs) { return (runs.length - 1) / runs.span + 1; }
AC_DEVICE int run_start(AcCudaRuns runs, int run) { return run * min(runs.count, runs.span); }
AC_DEVICE int run_size(AcCudaRuns runs, int run) {
  return min(min(runs.count, runs.span), runs.length - run * runs.span);
}

// A bitonic network. Past the end of its line a tile is filled with elements that come last.
template <typename Keys, typename Sink>
static __global__ void __launch_bounds__(AC_CUDA_TEAM_BLOCK)
    sort_tiles(Keys keys, AcCudaRuns runs, Sink sink) {
  Ranked *tile = ac_shared_memory<Ranked>();
  int thread = (int)threadIdx.x, threads = (int)blockDim.x;
  int line = (int)blockIdx.x / run_count(runs), run = (int)blockIdx.x % run_count(runs);
  for (int i = thread; i < runs.span; i += threads) {
    int at = run * runs.span + i;
    tile[i] = {at < runs.length ? keys.key(line, at) : UINT64_MAX, at};
  }
  __syncthreads();
  for (int sorted = 2; sorted <= runs.span; sorted *= 2)
    for (int distance = sorted / 2; distance > 0; distance /= 2) {
      for (int pair = thread; pair < runs.span / 2; pair += threads) {
        int low = 2 * pair - (pair & (distance - 1)), high = low + distance;
        Ranked a = tile[low], b = tile[high];
        bool rises = (low & sorted) == 0;
        if (b.precedes(a) == rises) tile[low] = b, tile[high] = a;
      }
      __syncthreads();
    }
  for (int i = thread; i < run_size(runs, run); i += threads)
    sink.put(line, run_start(runs, run) + i, tile[i].at);
}

// How many of the sorted `positions` come before `element`.
template <typename Keys>
AC_DEVICE int count_before(const Keys &keys, int line, const int *positions, int size,
                           Ranked element) {
  int low = 0;
  while (low < size) {
    int middle = low + (size - low) / 2, at = positions[middle];
    if (Ranked{keys.key(line, at), at}.precedes(element))
      low = middle + 1;
    else
      size = middle;
  }
  return low;
}

template <typename Keys, typename Sink>
static __global__ void merge_runs(Keys keys, AcCudaRuns runs, RunList list, int ways,
                                  AcCudaRuns merged, Sink sink) {
  int64_t lanes = (int64_t)runs.lines * list.kept * ways;
  AC_GRID_STRIDE (int64_t, thread, (lanes + AC_WARP - 1) / AC_WARP * AC_WARP) {
    int entry = (int)(min(thread, lanes - 1) / ways), way = (int)threadIdx.x % ways;
    int line = entry / list.kept, group = entry % list.kept / run_start(runs, 1) / ways;
    int at = list.positions[entry], other = group * ways + way, place = 0;
    if (other < run_count(runs))
      place = count_before(keys, line, list.positions + line * list.kept + run_start(runs, other),
                           run_size(runs, other), {keys.key(line, at), at});
    for (int distance = 1; distance < ways; distance *= 2) place += ac_warp_xor(place, distance);
    if (thread < lanes && way == 0 && place < runs.count)
      sink.put(line, run_start(merged, group) + place, at);
  }
}

// Sorts the lines into the sink that `result_in` makes of the list whose turn it then is.
template <typename Keys, typename Result>
void sort_lines(AcRun *run, Keys keys, AcCudaRuns runs, void *workspace, Result result_in) {
  auto into = [&](AcCudaRuns made, RunList list, auto launch) {
    return made.span >= made.length ? launch(result_in(list)) : launch(list);
  };
  RunList list = {static_cast<int *>(workspace), ac_cuda_runs_kept(runs)};
  into(runs, list, [&](auto sink) {
    ac_launch_shared(run, sort_tiles<Keys, decltype(sink)>,
                     runs.lines * ac_cuda_pieces(runs.length, runs.span),
                     ac_cuda_power_for(runs.span / 2, AC_CUDA_TEAM_BLOCK),
                     runs.span * sizeof(Ranked), keys, runs, sink);
  });
  if (runs.span >= runs.length) return;
  for (int *spare = list.positions + (int64_t)runs.lines * list.kept; runs.span < runs.length;) {
    int ways = ac_cuda_merge_ways(runs);
    AcCudaRuns merged = ac_cuda_merged_runs(runs);
    RunList next = {spare, ac_cuda_runs_kept(merged)};
    into(merged, next, [&](auto sink) {
      ac_launch(run, merge_runs<Keys, decltype(sink)>, (int64_t)runs.lines * list.kept * ways, keys,
                runs, list, ways, merged, sink);
    });
    spare = list.positions, list = next, runs = merged;
  }
}

// Updates with one target are neighbours in `order`, and in their own order. One thread applies
// them all, so the result is that of a loop.
template <typename Updates>
static __global__ void apply_updates(Updates updates, const int *order, int count, int copies) {
  AC_GRID_STRIDE (int, thread, count * copies) {
    int place = thread / copies, copy = thread % copies;
    uint64_t key = updates.key(0, order[place]);
    auto shares_target = [&](int other) {
      return other >= 0 && other < count && updates.key(0, order[other]) == key;
    };
    auto &target = updates.target(copy, key);
    if constexpr (Updates::replaces) {
      if (!shares_target(place + 1)) target = updates.update(copy, order[place]);
    } else if (!shares_target(place - 1)) {
      int end = shares_target(place + 1) ? count_before(updates, 0, order, count, {key, INT32_MAX})
                                         : place + 1;
      auto total = target;
      AC_UNROLL_BY(8) for (; place < end; place++) {
        total = updates.combine(total, updates.update(copy, order[place]));
      }
      target = total;
    }
  }
}

} // namespace arenac

template <typename Keys>
void ac_cuda_find_first(AcRun *run, Keys keys, AcCudaTeams teams, void *workspace) {
  ac_cuda_reduce(run, arenac::FirstOf<Keys>{keys}, teams, workspace);
}

template <typename Keys>
void ac_cuda_sort(AcRun *run, Keys keys, AcCudaRuns runs, void *workspace) {
  arenac::sort_lines(run, keys, runs, workspace, [&](arenac::RunList) { return keys; });
}

// Each of `count` indices stands for `copies` elements, along the axes that are not indexed.
//
//   key(0, at)               where index `at` points
//   target(copy, key)        a reference to that element
//   update(copy, at)
//   replaces, or else combine(element, update)
template <typename Updates>
void ac_cuda_scatter(AcRun *run, Updates updates, int count, int copies, void *workspace) {
  using namespace arenac;
  const int *order = nullptr;
  sort_lines(run, updates, ac_cuda_first_runs(1, count, count), workspace, [&](RunList list) {
    order = list.positions;
    return list;
  });
  ac_launch(run, apply_updates<Updates>, (int64_t)count * copies, updates, order, count, copies);
}

#endif
