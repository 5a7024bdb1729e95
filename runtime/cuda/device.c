// The executable's device on CUDA: one allocation, one stream, and a run that is replayed as a
// graph.
//
// The first run launches its steps one by one, which also loads their code. The next that nothing
// observes is recorded, and from then on a run is a single launch. The device's free memory is read
// around each of these stages, so that the report can say where every byte went.
#include "runtime/exe/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/abi/load.h"
#include "runtime/cuda/state.h"

#ifdef AC_EMULATED
enum { IS_EMULATED = true };
#else
enum { IS_EMULATED = false };
#endif

typedef struct {
  AcCuda cuda;
  const AcModel *model;
  struct cudaDeviceProp properties;
  char *allocation;
  bool has_run, has_tried_recording;
  cudaGraphExec_t replay;

  int64_t planned_bytes;
  struct {
    int64_t context, allocation, engines, code, graph, later;
  } taken;
  int64_t free_bytes;  // when it was last read
  int64_t allocations; // our own, and each time since that something else took memory
} State;

static double mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

// How far the free memory has fallen since the last call.
static int64_t newly_taken(AcDevice *device) {
  State *state = device->state;
  int64_t before = state->free_bytes;
  state->free_bytes = ac_cuda_free_bytes(&device->run);
  return before - state->free_bytes;
}

// Turns the first failure, if there was one, into an error.
static bool report(const AcDevice *device, AcError *error) {
  const State *state = device->state;
  if (!ac_cuda_failed(&device->run)) return true;
  int step = state->cuda.failure.step;
  ac_error(error, "%s failed: %s", state->cuda.failure.call, state->cuda.failure.cause);
  if (step < 0 || step >= state->model->step_count) return false;
  // A kernel's own failure surfaces in whichever call comes after it.
  return ac_error_within(error, "at or before step %d (%s)", step,
                         state->model->steps[step].kernel);
}

static bool start_context(AcDevice *device, AcError *error) {
  State *state = device->state;
  AcRun *run = &device->run;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    return ac_error(error, "no usable CUDA GPU (%s); compile with --emulate to run without one",
                    cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
  size_t free_bytes = 0, total_bytes = 0;
  if (AC_CUDA_CALL(run, cudaSetDevice, 0) &&
      AC_CUDA_CALL(run, cudaGetDeviceProperties, &state->properties, 0) &&
      AC_CUDA_CALL(run, cudaStreamCreateWithFlags, &state->cuda.stream, cudaStreamNonBlocking))
    AC_CUDA_CALL(run, cudaMemGetInfo, &free_bytes, &total_bytes);
  device->name = state->properties.name;
  state->free_bytes = (int64_t)free_bytes;
  state->taken.context = (int64_t)(total_bytes - free_bytes);
  return report(device, error);
}

static bool allocate(AcDevice *device, AcError *error) {
  State *state = device->state;
  const AcModel *model = state->model;
  int64_t io_at = ac_cuda_round_up(model->resident_bytes);
  int64_t arena_at = io_at + ac_cuda_round_up(model->io_bytes);
  int64_t fault_at = arena_at + ac_cuda_round_up(model->arena_bytes);
  state->planned_bytes = fault_at + AC_CUDA_ALIGNMENT;

  void *allocation = NULL;
  cudaError_t status = cudaMalloc(&allocation, (size_t)state->planned_bytes);
  if (status == cudaErrorMemoryAllocation)
    return ac_error(
        error,
        "the model needs %.1f MiB of device memory (weights %.1f, io %.1f, arena %.1f), "
        "but %s has %.1f MiB free",
        mebibytes(state->planned_bytes), mebibytes(model->resident_bytes),
        mebibytes(model->io_bytes), mebibytes(model->arena_bytes), device->name,
        mebibytes(state->free_bytes));
  if (!ac_cuda_check(&device->run, "cudaMalloc", status)) return report(device, error);
  state->allocation = allocation;
  state->allocations = 1;
  state->taken.allocation = newly_taken(device);
  device->run.weights = state->allocation;
  device->io = state->allocation + io_at;
  device->run.arena = state->allocation + arena_at;
  device->run.fault = (int32_t *)(state->allocation + fault_at);
  state->cuda.trials.idle = (AcCudaWorkspace){device->io, (size_t)(fault_at - io_at)};
  state->cuda.trials.weight_bytes = (size_t)model->resident_bytes;
  return true;
}

static bool start_loader(AcDevice *device, const void *weights, AcError *error) {
  const State *state = device->state;
  int64_t first = state->model->resident_bytes, end = state->model->weight_bytes;
  if (first < end) ac_cuda_start_loader(&device->run, weights, first, end);
  return report(device, error) ||
         ac_error_within(error, "cannot pin %.1f MiB of streamed weights", mebibytes(end - first));
}

bool ac_device_open(AcDevice *device, const AcModel *model, const void *weights, AcError *error) {
  State *state = calloc(1, sizeof *state);
  if (!state) return ac_error(error, "out of host memory");
  state->model = model;
  device->state = state;
  device->is_emulated = IS_EMULATED;
  device->run.cuda = &state->cuda;
  device->run.step = AC_NONE;
  const int32_t no_fault = 0;
  return start_context(device, error) && allocate(device, error) &&
         start_loader(device, weights, error) &&
         ac_device_upload(device, state->allocation, weights, (size_t)model->resident_bytes,
                          error) &&
         ac_device_upload(device, device->run.fault, &no_fault, sizeof no_fault, error);
}

bool ac_device_prepare(AcDevice *device, AcError *error) {
  State *state = device->state;
  ac_model_prepare(&device->run);
  device->run.step = AC_NONE;
  state->taken.engines =
      newly_taken(device) - state->cuda.cudnn.device_bytes - state->cuda.cublas.device_bytes;
  return report(device, error) ||
         ac_error_within(error, "while preparing, with %.1f MiB of device memory free",
                         mebibytes(state->free_bytes));
}

// Nobody is left to tell of a failure here.
void ac_device_close(AcDevice *device) {
  State *state = device->state;
  if (!state) return;
  if (state->cuda.stream) cudaStreamSynchronize(state->cuda.stream);
  if (state->replay) cudaGraphExecDestroy(state->replay);
  ac_cuda_stop_loader(&state->cuda.loader);
  ac_cuda_release(&state->cuda);
  if (state->allocation) cudaFree(state->allocation);
  if (state->cuda.stream) cudaStreamDestroy(state->cuda.stream);
  free(state);
  *device = (AcDevice){0};
}

bool ac_device_synchronize(AcDevice *device, AcError *error) {
  AC_CUDA_CALL(&device->run, cudaStreamSynchronize, device->run.cuda->stream);
  return report(device, error);
}

static bool copy(AcDevice *device, void *to, const void *from, size_t size,
                 enum cudaMemcpyKind kind, AcError *error) {
  if (size)
    AC_CUDA_CALL(&device->run, cudaMemcpyAsync, to, from, size, kind, device->run.cuda->stream);
  return ac_device_synchronize(device, error);
}

bool ac_device_upload(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  return copy(device, to, from, size, cudaMemcpyHostToDevice, error);
}

bool ac_device_download(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  return copy(device, to, from, size, cudaMemcpyDeviceToHost, error);
}

static void notice_allocations(AcDevice *device) {
  State *state = device->state;
  int64_t taken = newly_taken(device);
  state->taken.later += taken;
  state->allocations += taken > 0;
}

static void launch_steps(AcRun *run) {
  run->cuda->loader.bytes = 0;
  ac_model_run(run);
  ac_load_wait(run);
}

// Nothing runs while it is recorded. So a failure only means that runs stay as they were, and if
// something is really wrong the next one says so.
static void record(AcDevice *device) {
  State *state = device->state;
  AcRun *run = &device->run;
  cudaStream_t stream = state->cuda.stream;
  cudaGraph_t graph = NULL;
  cudaGraphExec_t replay = NULL;
  if (AC_CUDA_CALL(run, cudaStreamBeginCapture, stream, cudaStreamCaptureModeThreadLocal)) {
    launch_steps(run);
    AC_CUDA_CALL(run, cudaStreamEndCapture, stream, &graph);
  }
  if (!ac_cuda_failed(run) && AC_CUDA_CALL(run, cudaGraphInstantiate, &replay, graph, 0))
    AC_CUDA_CALL(run, cudaGraphUpload, replay, stream);
  if (graph) AC_CUDA_CALL(run, cudaGraphDestroy, graph);
  if (!ac_cuda_failed(run)) {
    state->replay = replay;
    return;
  }
  fprintf(stderr, "note: runs are not replayed as a CUDA graph: %s failed: %s\n",
          state->cuda.failure.call, state->cuda.failure.cause);
  if (replay) cudaGraphExecDestroy(replay);
  cudaGetLastError();
  state->cuda.failure.call = NULL;
}

bool ac_device_run(AcDevice *device, AcError *error) {
  State *state = device->state;
  AcRun *run = &device->run;
  if (state->has_run && !state->has_tried_recording && !state->cuda.has_branched && !run->observe) {
    notice_allocations(device);
    if (!report(device, error)) return false;
    state->has_tried_recording = true;
    record(device);
    state->taken.graph = newly_taken(device);
  }
  run->step = AC_NONE;
  if (state->replay && !run->observe)
    AC_CUDA_CALL(run, cudaGraphLaunch, state->replay, state->cuda.stream);
  else
    launch_steps(run);
  if (!state->has_run) state->taken.code = newly_taken(device);
  state->has_run = true;
  return report(device, error);
}

int64_t ac_device_allocations(AcDevice *device) {
  const State *state = device->state;
  notice_allocations(device);
  return state->allocations;
}

const char *ac_device_engine(AcDevice *device, int step) {
  const AcCuda *cuda = device->run.cuda;
  return step < cuda->choice_count ? cuda->choices[step].name : NULL;
}

int ac_device_memory(AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]) {
  const State *state = device->state;
  notice_allocations(device);
  const AcMemoryRow parts[] = {
      {"device allocation", "allocation_bytes", state->planned_bytes, state->taken.allocation},
      {"cuDNN handle", "cudnn_bytes", AC_NONE, state->cuda.cudnn.device_bytes},
      {"cuBLAS handle", "cublas_bytes", AC_NONE, state->cuda.cublas.device_bytes},
      {"engines", "engine_bytes", AC_NONE, state->taken.engines},
      {"lazily loaded code", "code_bytes", AC_NONE, state->taken.code},
      {"CUDA graph", "graph_bytes", AC_NONE, state->taken.graph},
      {"taken in later runs", "later_bytes", 0, state->taken.later},
  };
  int count = 0;
  int64_t total = 0;
  for (; count < (int)(sizeof parts / sizeof *parts); count++) {
    out_rows[count] = parts[count];
    total += parts[count].actual;
  }
  out_rows[count++] = (AcMemoryRow){"device, in all", "device_bytes", AC_NONE, total};
  out_rows[count++] =
      (AcMemoryRow){"context, other programs", "context_bytes", AC_NONE, state->taken.context};
  if (state->cuda.loader.pinned)
    out_rows[count++] =
        (AcMemoryRow){"streamed each run", "streamed_bytes", AC_NONE, state->cuda.loader.bytes};
  return count;
}
