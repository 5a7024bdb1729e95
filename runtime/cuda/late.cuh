// Storing a run's late sizes. See late.h.
#ifndef ARENAC_RUNTIME_CUDA_LATE_CUH
#define ARENAC_RUNTIME_CUDA_LATE_CUH

#include "runtime/cuda/launch.cuh"

template <int Count> struct AcLateSizes { int64_t at[Count]; };

template <int Count>
static __global__ void store_late_sizes(int64_t *to, AcLateSizes<Count> sizes) {
  AC_UNROLL for (int i = 0; i < Count; i++) to[i] = sizes.at[i];
}

// They travel as a kernel's argument, which is copied at once. A copy from the host's memory would
// be read later, by when another run may have been queued, or never again if it were captured.
template <int Count> static void ac_store_late(AcRun *run, AcLateSizes<Count> sizes) {
  ac_launch_blocks(run, store_late_sizes<Count>, 1, 1, ac_cuda_late(run), sizes);
}

#endif
