// What the steps of one run share on the host: the stream, the libraries, the engines that have
// been chosen, and the first failure. Steps return nothing; they record a failure here, and
// do no more work once there is one.
#ifndef ARENAC_RUNTIME_CUDA_STATE_H
#define ARENAC_RUNTIME_CUDA_STATE_H

#include <cuda_runtime_api.h>

#include "runtime/cuda/engines/cache.h"
#include "runtime/cuda/late.h"

#ifdef __cplusplus
extern "C" {
#endif

// The weights that are not resident, and what runtime/abi/load.h needs to bring them in.
typedef struct {
  void *pinned, *mapped; // the host's address of them, and the device's
  int64_t first;         // their offset among all the weights
  cudaStream_t stream;
  cudaEvent_t computed, copied;
  bool is_copying; // a copy has started that the steps have not waited for
  int64_t bytes;   // brought in by one run
} AcCudaLoader;

struct AcCuda {
  cudaStream_t stream;
  bool allows_tf32;
  bool refuses_cooperation; // the driver has turned down a cooperative launch
  AcCudaLibrary cudnn, cublas;
  AcCudaLoader loader;
  const AcCudaLate *late; // NULL unless a state grows
  AcCudaTrials trials;
  const AcCudaPreference *preferences;
  AcCudaDecision *decisions; // of start-up, which stay
  AcCudaCache cache;
  AcCudaChoice *choices; // by step
  int choice_count;
  struct {
    const char *call, *cause; // NULL while all is well
    int step;
  } failure;
};

static inline bool ac_cuda_failed(const AcRun *run) { return run->cuda->failure.call != NULL; }
// Keeps the first failure, and returns false. Both strings must outlive the run.
bool ac_cuda_fail(AcRun *run, const char *call, const char *cause);
bool ac_cuda_check(AcRun *run, const char *call, cudaError_t status);
#define AC_CUDA_CALL(run, function, ...) ac_cuda_check(run, #function, function(__VA_ARGS__))

static inline int64_t *ac_cuda_late(const AcRun *run) {
  return run->cuda->late ? AC_ARENA(int64_t, run->cuda->late->offset) : NULL;
}

// The device's free memory, which other processes change too; 0 after a failure.
int64_t ac_cuda_free_bytes(AcRun *run);
// As cudaEventQuery, but leaves no cudaErrorNotReady for the caller's next check to find.
cudaError_t ac_cuda_query(cudaEvent_t event);
enum cudaStreamCaptureStatus ac_cuda_capture_status(const AcRun *run);
// These wait for the stream and read from the device. After a failure they give 0.
bool ac_read_flag(AcRun *run, const uint8_t *flag);
int64_t ac_read_size(AcRun *run, const int64_t *size);

// Pins a copy of the weights from offset `first` up to `end`. Without `weights` it is left
// for the caller to fill.
bool ac_cuda_start_loader(AcRun *run, const void *weights, int64_t first, int64_t end);
void ac_cuda_stop_loader(AcCudaLoader *loader); // also after a start that failed, or none

// One part of the current step, by its engine or else by our own kernels.
void ac_cuda_multiply(AcRun *run, int part, const AcCudaProduct *product, AcCudaOperands operands);
// y = activation(y + bias + residual), for whichever of them an engine left undone. Those it has
// done are NULL.
void ac_cuda_finish(AcRun *run, const AcCudaProduct *product, AcCudaOperands operands);

#ifdef __cplusplus
}
#endif
#endif
