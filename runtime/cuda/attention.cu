// The choice of an attention kernel, and the merging of parts. See attention.cuh.
#include "runtime/cuda/attention_floats.cuh"
#include "runtime/cuda/teams.cuh"

namespace arenac {
namespace {

// The parts' states as the terms of a reduction, with a job for each element of the result.
template <typename T> struct PartStates {
  using Index = int;
  struct Total {
    Weights weights;
    float sum;
  };
  AcCudaAttention attention;
  AttentionOperands operands;

  AC_DEVICE void add_late(AcCudaTeams &) { add_late_sizes(attention, operands); }
  AC_DEVICE Total identity() const { return {{-INFINITY, 0}, 0}; }
  AC_DEVICE Total combine(Total a, Total b) const {
    Weights both = a.weights.with(b.weights);
    return {both, a.sum * a.weights.factor_for(both.top) + b.sum * b.weights.factor_for(both.top)};
  }
  AC_DEVICE Total term(int element, int part) const {
    int columns = attention.y.extents[AC_CUDA_COLUMN];
    const float *state = state_of(attention, operands, element / columns, part);
    return {{state[columns], state[columns + 1]}, state[element % columns]};
  }
  AC_DEVICE void store(int element, Total total) const {
    store_one<T>(operands.y, locate(attention.y, unravel<AC_CUDA_AXES>(attention.y, element)),
                 result_of(attention, total.weights.total, total.sum));
  }
};

// The parts are counted for the most keys, and the kernels share out those that there are.
void cut_keys(const AcCudaAttention &attention, AttentionOperands &operands) {
  int queries = attention.y.extents[AC_CUDA_ROW];
  int64_t keys = attention.k.extents[AC_CUDA_ROW];
  if (attention.window) keys = ac_cuda_least(keys, (int64_t)attention.window + queries - 1);
  if (operands.states)
    operands.parts =
        ac_cuda_key_parts(ac_cuda_count(&attention.y, AC_CUDA_ROW), queries, keys).count;
}

} // namespace

void run_attention(AcRun *run, const AcCudaAttention &attention, AttentionOperands operands,
                   AttentionKernel *special) {
  const AcCudaTensor *result = &attention.y;
  operands.late = ac_cuda_late(run);
  cut_keys(attention, operands);
  if (!special || !special(run, attention, operands))
    with_type(attention.type, [&](auto element) {
      attend_in_floats<decltype(element), decltype(element)>(run, attention, operands);
    });
  if (operands.parts == 1) return;
  with_type(attention.type, [&](auto element) {
    launch_reduction(
        run, PartStates<decltype(element)>{attention, operands},
        ac_cuda_whole_teams(ac_cuda_count(result, AC_CUDA_AXES), operands.parts, false));
  });
}

} // namespace arenac

void ac_cuda_attention(AcRun *run, const AcCudaAttention *attention, const void *q, const void *k,
                       const void *v, const void *mask, void *y, void *workspace) {
  arenac::run_attention(run, *attention, {q, k, v, mask, y, static_cast<float *>(workspace)},
                        nullptr);
}
