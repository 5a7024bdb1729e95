// Failures, and the table of engines by step.
#include "runtime/cuda/state.h"

#include <stdlib.h>
#include <string.h>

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
  run->cuda->has_branched = true;
  return !ac_cuda_failed(run) &&
         AC_CUDA_CALL(run, cudaMemcpyAsync, &value, flag, 1, cudaMemcpyDeviceToHost, stream) &&
         AC_CUDA_CALL(run, cudaStreamSynchronize, stream) && value;
}

void ac_cuda_allow_tf32(AcRun *run) { run->cuda->allows_tf32 = true; }

static bool reserve_choice(AcRun *run) {
  AcCuda *cuda = run->cuda;
  if (run->step < cuda->choice_count) return true;
  int count = 2 * run->step + 1;
  AcCudaChoice *choices = realloc(cuda->choices, (size_t)count * sizeof *choices);
  if (!choices) return ac_cuda_fail(run, "realloc", "out of host memory");
  memset(choices + cuda->choice_count, 0, (size_t)(count - cuda->choice_count) * sizeof *choices);
  cuda->choices = choices;
  cuda->choice_count = count;
  return true;
}

void ac_cuda_choose(AcRun *run, int part, const AcCudaLibrary *library, const void *problem,
                    AcCudaWorkspace workspace) {
  if (!library->handle || ac_cuda_failed(run) || !reserve_choice(run)) return;
  AcCudaChoice *choice = &run->cuda->choices[run->step];
  AcCudaEngine *engine = library->choose(run, problem, workspace);
  choice->parts[part] = engine;
  if (!choice->name) choice->name = engine ? engine->name : "own kernel: no library engine fits";
}

bool ac_cuda_execute(AcRun *run, int part, AcCudaOperands operands) {
  const AcCuda *cuda = run->cuda;
  const AcCudaEngine *engine =
      run->step < cuda->choice_count ? cuda->choices[run->step].parts[part] : NULL;
  if (engine && !ac_cuda_failed(run)) engine->execute(run, engine, operands);
  return engine != NULL;
}

void ac_cuda_release(AcCuda *cuda) {
  for (int step = 0; step < cuda->choice_count; step++)
    for (int part = 0; part < AC_CUDA_PARTS; part++) {
      AcCudaEngine *engine = cuda->choices[step].parts[part];
      if (engine) engine->destroy(engine);
    }
  free(cuda->choices);
  if (cuda->cudnn.handle) cuda->cudnn.close(cuda->cudnn.handle);
  if (cuda->cublas.handle) cuda->cublas.close(cuda->cublas.handle);
}
