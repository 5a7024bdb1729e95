// Streams weights from pinned host memory on a stream of their own, beside the steps that compute.
//
// There are two waits. A copy waits for the steps so far, of this run and the last, since they may
// still read its window. A step waits for the copies so far. Under capture, the first forks the
// graph and the second joins it.
#include "runtime/abi/load.h"

#include <string.h>

#include "runtime/cuda/state.h"

bool ac_cuda_start_loader(AcRun *run, const void *weights, int64_t first, int64_t end) {
  AcCudaLoader *loader = &run->cuda->loader;
  size_t size = (size_t)(end - first);
  loader->first = first;
  if (!AC_CUDA_CALL(run, cudaHostAlloc, &loader->pinned, size, cudaHostAllocMapped)) return false;
  if (weights) memcpy(loader->pinned, (const char *)weights + first, size);
  return AC_CUDA_CALL(run, cudaHostGetDevicePointer, &loader->mapped, loader->pinned, 0) &&
         AC_CUDA_CALL(run, cudaStreamCreateWithFlags, &loader->stream, cudaStreamNonBlocking) &&
         AC_CUDA_CALL(run, cudaEventCreateWithFlags, &loader->computed, cudaEventDisableTiming) &&
         AC_CUDA_CALL(run, cudaEventCreateWithFlags, &loader->copied, cudaEventDisableTiming);
}

void ac_cuda_stop_loader(AcCudaLoader *loader) {
  if (loader->stream) cudaStreamSynchronize(loader->stream);
  if (loader->copied) cudaEventDestroy(loader->copied);
  if (loader->computed) cudaEventDestroy(loader->computed);
  if (loader->stream) cudaStreamDestroy(loader->stream);
  if (loader->pinned) cudaFreeHost(loader->pinned);
}

static bool follow(AcRun *run, cudaStream_t follower, cudaStream_t leader, cudaEvent_t event) {
  return AC_CUDA_CALL(run, cudaEventRecord, event, leader) &&
         AC_CUDA_CALL(run, cudaStreamWaitEvent, follower, event, 0);
}

static void copy_on(AcRun *run, cudaStream_t stream, void *to, int64_t offset, int64_t bytes) {
  AcCudaLoader *loader = &run->cuda->loader;
  loader->bytes += bytes;
  AC_CUDA_CALL(run, cudaMemcpyAsync, to, (const char *)loader->pinned + (offset - loader->first),
               (size_t)bytes, cudaMemcpyHostToDevice, stream);
}

void ac_load_now(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  if (!ac_cuda_failed(run)) copy_on(run, run->cuda->stream, to, offset, bytes);
}

void ac_load(AcRun *run, void *to, int64_t offset, int64_t bytes) {
  AcCudaLoader *loader = &run->cuda->loader;
  if (run->observe) { // an observer must find the arena at rest
    ac_load_now(run, to, offset, bytes);
  } else if (!ac_cuda_failed(run) &&
             follow(run, loader->stream, run->cuda->stream, loader->computed)) {
    loader->is_copying = true;
    copy_on(run, loader->stream, to, offset, bytes);
  }
}

void ac_load_wait(AcRun *run) {
  AcCudaLoader *loader = &run->cuda->loader;
  if (loader->is_copying) follow(run, run->cuda->stream, loader->stream, loader->copied);
  loader->is_copying = false;
}
