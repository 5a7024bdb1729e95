// A library on CUDA. All its work goes on the caller's stream, on the device that is current, and
// it records no graph of its own: a caller may capture a run into a larger one.
#include "runtime/cuda/state.h"
#include "runtime/formats/weights_format.h"
#include "runtime/host/library.h"

enum { STAGING_BYTES = 32 << 10 };

_Static_assert(sizeof(AcCuda) <= AC_DEVICE_BYTES, "a context must hold it");

static AcRun *run_of(AcLibrary *library) {
  library->run.cuda = (AcCuda *)library->device;
  library->run.cuda->stream = library->options.stream;
  return &library->run;
}

// Hands a failure on to the library, so that the next call starts without one.
static bool report(AcLibrary *library) {
  AcCuda *cuda = library->run.cuda;
  if (!cuda->failure.call) return !library->status;
  ac_library_fail(library, ARENAC_BAD_DEVICE, cuda->failure.call, cuda->failure.cause);
  cuda->failure.call = NULL;
  return false;
}

static bool copy_and_wait(AcRun *run, void *to, const void *from, int64_t size,
                          enum cudaMemcpyKind kind) {
  return AC_CUDA_CALL(run, cudaMemcpyAsync, to, from, (size_t)size, kind, run->cuda->stream) &&
         AC_CUDA_CALL(run, cudaStreamSynchronize, run->cuda->stream);
}

static bool upload_weights(AcLibrary *library) {
  const char *given = library->options.weights;
  char *to = library->options.resident, staging[STAGING_BYTES];
  int64_t end = library->interface->model->resident_bytes;
  if (given && end)
    return copy_and_wait(&library->run, to, given + AC_WEIGHTS_START, end, cudaMemcpyHostToDevice);
  for (int64_t at = 0; at < end; at += STAGING_BYTES) {
    int64_t size = end - at < STAGING_BYTES ? end - at : STAGING_BYTES;
    if (!ac_weights_read(library, at, staging, size) ||
        !copy_and_wait(&library->run, to + at, staging, size, cudaMemcpyHostToDevice))
      return false;
  }
  return true;
}

static bool pin_streamed_weights(AcLibrary *library) {
  int64_t first = library->interface->model->resident_bytes;
  int64_t end = library->interface->model->weight_bytes;
  return first == end ||
         (ac_cuda_start_loader(&library->run, NULL, first, end) &&
          ac_weights_read(library, first, library->run.cuda->loader.pinned, end - first));
}

bool ac_target_open(AcLibrary *library) {
  const arenac_description *description = &library->interface->description;
  AcRun *run = run_of(library);
  if (!ac_weights_verify(library, NULL) ||
      !ac_library_provide(library, &library->options.resident, description->resident_bytes,
                          "the resident weights"))
    return false;
  run->weights = library->options.resident;
  if (library->interface->can_fault)
    run->fault = (int32_t *)(run->arena + description->arena_bytes - AC_CUDA_ALIGNMENT);
  if (upload_weights(library) && pin_streamed_weights(library) && ac_system_check_file(library))
    ac_model_prepare(run);
  return report(library);
}

bool ac_target_run(AcLibrary *library) {
  AcRun *run = &library->run;
  if (run->fault && !ac_target_zero(library, run->fault, sizeof *run->fault)) return false;
  ac_model_run(run);
  if (run->fault)
    copy_and_wait(run, &library->fault, run->fault, sizeof *run->fault, cudaMemcpyDeviceToHost);
  return report(library);
}

bool ac_target_zero(AcLibrary *library, void *memory, size_t size) {
  AC_CUDA_CALL(&library->run, cudaMemsetAsync, memory, 0, size, library->run.cuda->stream);
  return report(library);
}

void ac_target_close(AcLibrary *library) {
  AcCuda *cuda = library->run.cuda;
  if (!cuda) return;
  cudaStreamSynchronize(cuda->stream);
  ac_cuda_stop_loader(&cuda->loader);
  ac_cuda_release(cuda);
}

void *ac_target_allocate(AcLibrary *library, size_t size, const char *name) {
  void *memory = NULL;
  cudaError_t status = cudaMalloc(&memory, size);
  if (status == cudaSuccess) return memory;
  cudaGetLastError(); // the caller's next check is not about this
  ac_library_fail(library,
                  status == cudaErrorMemoryAllocation ? ARENAC_NO_MEMORY : ARENAC_BAD_DEVICE, name,
                  cudaGetErrorString(status));
  return NULL;
}

void ac_target_free(void *memory) { cudaFree(memory); }
