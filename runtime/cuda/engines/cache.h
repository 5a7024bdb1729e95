// The decisions that runs have made, for problems that start-up did not see.
//
// Past a limit, those that have gone unused the longest are destroyed, but never while the device
// may still run their engines: in work that is queued, or in a graph that may be launched again.
#ifndef ARENAC_RUNTIME_CUDA_ENGINES_CACHE_H
#define ARENAC_RUNTIME_CUDA_ENGINES_CACHE_H

#include <cuda_runtime_api.h>

#include "runtime/cuda/engines/engine.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { AC_CUDA_KEPT_A_STEP = 8 };

// Graphs, a bit each. The host gives the bits their meaning.
typedef uint32_t AcCudaHolders;

typedef struct AcCudaKept AcCudaKept;
typedef struct {
  AcCudaKept *newest;
  int limit;            // of those that no graph holds
  AcCudaHolders holder; // the graph that this run is for, which holds all that the run uses
  uint64_t uses, fenced_uses;
  cudaEvent_t fence; // follows the work of the first `fenced_uses` uses
} AcCudaCache;

// Makes room for one more step that varies. For start-up.
void ac_cuda_cache_widen(AcRun *run);
// Both count as a use. A new decision is empty, and NULL means that there is no memory for one.
AcCudaDecision *ac_cuda_cache_find(AcCudaCache *cache, uint64_t problem);
AcCudaDecision *ac_cuda_cache_add(AcRun *run, uint64_t problem);
// These graphs will not be launched again, though they may still be running.
void ac_cuda_cache_let_go(AcCudaCache *cache, AcCudaHolders holders);
void ac_cuda_cache_close(AcCudaCache *cache); // once the device has finished

#ifdef __cplusplus
}
#endif
#endif
