// Failures, and what a step may ask of the device.
#include "runtime/cuda/state.h"

bool ac_cuda_fail(AcRun *run, const char *call, const char *cause) {
  if (ac_cuda_failed(run)) return false;
  run->cuda->failure.call = call;
  run->cuda->failure.cause = cause;
  run->cuda->failure.step = run->step;
  return false;
}

bool ac_cuda_check(AcRun *run, const char *call, cudaError_t status) {
  return status == cudaSuccess || ac_cuda_fail(run, call, cudaGetErrorString(status));
}

int64_t ac_cuda_free_bytes(AcRun *run) {
  size_t free_bytes = 0, total_bytes = 0;
  return AC_CUDA_CALL(run, cudaMemGetInfo, &free_bytes, &total_bytes) ? (int64_t)free_bytes : 0;
}

bool ac_read_flag(AcRun *run, const uint8_t *flag) {
  cudaStream_t stream = run->cuda->stream;
  uint8_t value = 0;
  return !ac_cuda_failed(run) &&
         AC_CUDA_CALL(run, cudaMemcpyAsync, &value, flag, 1, cudaMemcpyDeviceToHost, stream) &&
         AC_CUDA_CALL(run, cudaStreamSynchronize, stream) && value;
}
