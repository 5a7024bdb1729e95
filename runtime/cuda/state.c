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

cudaError_t ac_cuda_query(cudaEvent_t event) {
  cudaError_t status = cudaEventQuery(event);
  if (status == cudaErrorNotReady && cudaPeekAtLastError() == status) cudaGetLastError();
  return status;
}

enum cudaStreamCaptureStatus ac_cuda_capture_status(const AcRun *run) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(run->cuda->stream, &capture);
  return capture;
}

static bool read_back(AcRun *run, void *out, const void *from, size_t size) {
  cudaStream_t stream = run->cuda->stream;
  return !ac_cuda_failed(run) &&
         AC_CUDA_CALL(run, cudaMemcpyAsync, out, from, size, cudaMemcpyDeviceToHost, stream) &&
         AC_CUDA_CALL(run, cudaStreamSynchronize, stream);
}

bool ac_read_flag(AcRun *run, const uint8_t *flag) {
  uint8_t value = 0;
  return read_back(run, &value, flag, sizeof value) && value;
}

int64_t ac_read_size(AcRun *run, const int64_t *size) {
  int64_t value = 0;
  return read_back(run, &value, size, sizeof value) ? value : 0;
}
