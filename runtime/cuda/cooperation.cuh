// Cooperative launches: the driver starts all the blocks together or refuses, so they may wait for
// each other. It may refuse where a stream has only a share of the card.
#ifndef ARENAC_RUNTIME_CUDA_COOPERATION_CUH
#define ARENAC_RUNTIME_CUDA_COOPERATION_CUH

#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/sharing.h"

#ifdef __CUDACC__
#include <cooperative_groups.h>
#endif

namespace arenac {

// None, if the card cannot launch cooperatively.
inline AcCudaRoom room_on_card(AcRun *run) {
  int device = 0;
  auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    AC_CUDA_CALL(run, cudaDeviceGetAttribute, &value, which, device);
    return value;
  };
  if (run->cuda->refuses_cooperation || !AC_CUDA_CALL(run, cudaGetDevice, &device) ||
      !attribute(cudaDevAttrCooperativeLaunch))
    return {};
  return {attribute(cudaDevAttrMultiProcessorCount),
          attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

// As against a fault of the device or a spoiled capture, which say nothing of the next launch.
inline bool is_refusal(cudaError_t status) {
  return status == cudaErrorCooperativeLaunchTooLarge || status == cudaErrorLaunchOutOfResources ||
         status == cudaErrorNotSupported || status == cudaErrorNotPermitted ||
         status == cudaErrorInvalidValue;
}

// A refusal is no failure, but leaves the card no room from then on.
inline bool check_cooperation(AcRun *run, cudaError_t status) {
  if (!is_refusal(status)) return ac_cuda_check(run, "a cooperative launch", status);
  cudaGetLastError();
  run->cuda->refuses_cooperation = true;
  return false;
}

// False, with nothing done, if the driver refuses.
template <typename... Parameters, typename... Arguments>
bool launch_together(AcRun *run, void (*kernel)(Parameters...), int64_t blocks, int block_threads,
                     size_t shared_bytes, Arguments... arguments) {
  cudaLaunchConfig_t config = ac_launch_config(run, blocks, block_threads, shared_bytes);
  cudaLaunchAttribute cooperative = {};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  config.attrs = &cooperative;
  config.numAttrs = 1;
  return !ac_cuda_failed(run) &&
         check_cooperation(run, cudaLaunchKernelEx(&config, kernel, arguments...));
}

} // namespace arenac
#endif
