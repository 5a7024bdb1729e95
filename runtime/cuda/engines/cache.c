#include <stdlib.h>

#include "runtime/cuda/state.h"

struct AcCudaKept {
  AcCudaKept *older;
  AcCudaDecision decision;
  AcCudaHolders holders;
  uint64_t last_use;
};

void ac_cuda_cache_widen(AcRun *run) {
  AcCudaCache *cache = &run->cuda->cache;
  cache->limit += AC_CUDA_KEPT_A_STEP;
  if (!cache->fence)
    AC_CUDA_CALL(run, cudaEventCreateWithFlags, &cache->fence, cudaEventDisableTiming);
}

static AcCudaDecision *use(AcCudaCache *cache, AcCudaKept *kept) {
  kept->older = cache->newest;
  cache->newest = kept;
  kept->holders |= cache->holder;
  kept->last_use = ++cache->uses;
  return &kept->decision;
}

static AcCudaKept *take_out(AcCudaKept **link) {
  AcCudaKept *kept = *link;
  *link = kept->older;
  return kept;
}

AcCudaDecision *ac_cuda_cache_find(AcCudaCache *cache, uint64_t problem) {
  for (AcCudaKept **link = &cache->newest; *link; link = &(*link)->older)
    if ((*link)->decision.problem == problem) return use(cache, take_out(link));
  return NULL;
}

static void destroy(AcCudaKept *kept) {
  if (kept->decision.engine) kept->decision.engine->destroy(kept->decision.engine);
  free(kept);
}

static void forget_name(AcCuda *cuda, const AcCudaEngine *engine) {
  for (int step = 0; engine && step < cuda->choice_count; step++)
    if (cuda->choices[step].name == engine->name) cuda->choices[step].name = NULL;
}

// It never waits. While the device is behind, the cache grows by what the queued runs have made.
static void make_room(AcRun *run) {
  AcCudaCache *cache = &run->cuda->cache;
  if (ac_cuda_capture_status(run) != cudaStreamCaptureStatusNone ||
      ac_cuda_query(cache->fence) != cudaSuccess)
    return;
  int room = cache->limit - 1;
  for (AcCudaKept **link = &cache->newest; *link;) {
    const AcCudaKept *kept = *link;
    if (kept->holders || room-- > 0 || kept->last_use > cache->fenced_uses) {
      link = &(*link)->older;
    } else {
      forget_name(run->cuda, kept->decision.engine);
      destroy(take_out(link));
    }
  }
  if (AC_CUDA_CALL(run, cudaEventRecord, cache->fence, run->cuda->stream))
    cache->fenced_uses = cache->uses;
}

AcCudaDecision *ac_cuda_cache_add(AcRun *run, uint64_t problem) {
  make_room(run);
  AcCudaKept *kept = calloc(1, sizeof *kept);
  if (!kept) return NULL;
  kept->decision.problem = problem;
  return use(&run->cuda->cache, kept);
}

void ac_cuda_cache_let_go(AcCudaCache *cache, AcCudaHolders holders) {
  for (AcCudaKept *kept = cache->newest; kept; kept = kept->older) {
    if (kept->holders & holders) kept->last_use = ++cache->uses;
    kept->holders &= ~holders;
  }
}

void ac_cuda_cache_close(AcCudaCache *cache) {
  while (cache->newest) destroy(take_out(&cache->newest));
  if (cache->fence) cudaEventDestroy(cache->fence);
}
