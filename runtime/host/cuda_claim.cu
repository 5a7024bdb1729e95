// Between runs the word holds anything. During them it holds MARK, how many runs are inside, and
// whether there have been two since the first came in.
#include "runtime/cuda/launch.cuh"
#include "runtime/host/cuda_claim.h"

namespace {

using Word = unsigned long long;
constexpr Word MARK = 0x7ff9a3e1ffc50000, SHARED = 0x8000, RUNS = SHARED - 1;

__device__ bool is_marked(Word word) { return (word & ~(SHARED | RUNS)) == MARK; }

// Returns the word as it was.
template <typename Change> __device__ Word update(Word *word, Change change) {
  for (Word guess = 0;;) {
    Word found = atomicCAS(word, guess, change(guess));
    if (found == guess) return found;
    guess = found;
  }
}

__global__ void enter_arena(Word *word) {
  update(word, [](Word old) { return is_marked(old) ? (old + 1) | SHARED : MARK + 1; });
}

__global__ void leave_arena(Word *word, int32_t *out_shared) {
  Word was =
      update(word, [](Word old) { return is_marked(old) && (old & RUNS) > 1 ? old - 1 : 0; });
  if (was != MARK + 1) *out_shared = true;
}

// Even after a failure, so that a run which has entered also leaves.
template <typename... Arguments>
void launch(AcRun *run, void (*kernel)(Arguments...), Arguments... arguments) {
  cudaLaunchConfig_t config = {};
  config.gridDim = config.blockDim = dim3(1);
  config.stream = run->cuda->stream;
  AC_CUDA_CALL(run, cudaLaunchKernelEx, &config, kernel, arguments...);
}

} // namespace

void ac_cuda_enter_arena(AcRun *run, void *word) {
  launch(run, enter_arena, static_cast<Word *>(word));
}

void ac_cuda_leave_arena(AcRun *run, void *word, int32_t *out_shared) {
  launch(run, leave_arena, static_cast<Word *>(word), out_shared);
}
