// CUDA as a target, on the device that is current.
//
// Each call queues its work on the stream that it is given. A context's calls share its state and
// its engines, so each first has that stream wait for the event `finished`, and then records the
// event anew. Work that the caller captures into a graph is the caller's to order.
#include "runtime/host/cuda.h"

#include "runtime/abi/load.h"
#include "runtime/formats/weights_format.h"

#include <stdlib.h>

enum { STAGING_BYTES = 32 << 10 };

// Hands a failure on to the host, so that the next call starts without one.
static bool report(AcHost *host) {
  AcCuda *cuda = host->run.cuda;
  const char *call = cuda->failure.call, *cause = cuda->failure.cause;
  int step = cuda->failure.step;
  cuda->failure.call = NULL;
  if (!call) return !host->status;
  if (step < 0 || step >= host->model->step_count)
    return ac_host_fail(host, ARENAC_BAD_DEVICE, "%s failed: %s", call, cause);
  // A kernel's own failure surfaces in whichever call comes after it.
  return ac_host_fail(host, ARENAC_BAD_DEVICE, "at or before step %d (%s): %s failed: %s", step,
                      host->model->steps[step].kernel, call, cause);
}

static cudaError_t copy_and_wait(AcHost *host, void *to, const void *from, int64_t size,
                                 enum cudaMemcpyKind kind) {
  cudaStream_t stream = host->run.cuda->stream;
  cudaError_t status = cudaMemcpyAsync(to, from, (size_t)size, kind, stream);
  return status ? status : cudaStreamSynchronize(stream);
}

static const char *fetch_from_device(AcHost *host, int64_t position, void *out, int64_t size) {
  const char *from = (const char *)host->options.weights + position;
  cudaError_t status = copy_and_wait(host, out, from, size, cudaMemcpyDeviceToHost);
  return status ? cudaGetErrorString(status) : NULL;
}

static bool locate_given_weights(AcHost *host) {
  const char *given = host->options.weights;
  struct cudaPointerAttributes attributes;
  if (!AC_CUDA_CALL(&host->run, cudaPointerGetAttributes, &attributes, given)) return false;
  ac_cuda_host(host)->has_weights_on_device = attributes.type == cudaMemoryTypeDevice;
  if (attributes.type == cudaMemoryTypeDevice)
    host->fetch = fetch_from_device;
  else
    host->readable_weights = given + AC_WEIGHTS_START;
  return true;
}

// Kernels write the word only on a fault, so that fetching it costs a run nothing.
static bool pin_fault(AcHost *host) {
  void *pinned = NULL, *mapped = NULL;
  if (!AC_CUDA_CALL(&host->run, cudaHostAlloc, &pinned, sizeof *host->fault, cudaHostAllocMapped))
    return false;
  host->fault = pinned;
  *host->fault = 0;
  if (!AC_CUDA_CALL(&host->run, cudaHostGetDevicePointer, &mapped, pinned, 0)) return false;
  host->run.fault = mapped;
  return true;
}

bool ac_target_start(AcHost *host) {
  AcCudaHost *cuda = calloc(1, sizeof *cuda);
  if (!cuda) return ac_host_fail(host, ARENAC_NO_MEMORY, "out of host memory");
  host->run.cuda = &cuda->steps;
  cuda->steps.stream = host->options.stream;
  if (pin_fault(host) &&
      AC_CUDA_CALL(&host->run, cudaEventCreateWithFlags, &cuda->finished, cudaEventDisableTiming) &&
      ac_graphs_open(host) && ac_turns_open(host, &cuda->turns) && host->options.weights)
    locate_given_weights(host);
  return report(host);
}

static bool upload(AcHost *host, int64_t offset, const void *from, int64_t size) {
  char *to = (char *)host->options.resident + offset;
  return ac_cuda_check(&host->run, "uploading the weights",
                       copy_and_wait(host, to, from, size, cudaMemcpyHostToDevice));
}

static bool upload_weights(AcHost *host) {
  int64_t end = host->model->resident_bytes;
  if (host->readable_weights) return !end || upload(host, 0, host->readable_weights, end);
  char staging[STAGING_BYTES];
  for (int64_t at = 0; at < end; at += STAGING_BYTES) {
    int64_t size = end - at < STAGING_BYTES ? end - at : STAGING_BYTES;
    if (!ac_weights_read(host, at, staging, size) || !upload(host, at, staging, size)) return false;
  }
  return true;
}

static bool place_weights(AcHost *host) {
  arenac_options *options = &host->options;
  if (ac_cuda_host(host)->has_weights_on_device)
    return ac_weights_use_in_place(host) && ac_host_check_memories_apart(host);
  if (!ac_host_provide(host, "the resident weights", &options->resident, options->resident_bytes,
                       host->model->description.resident_bytes))
    return false;
  host->run.weights = options->resident;
  return ac_host_check_memories_apart(host) && upload_weights(host);
}

static bool pin_streamed_weights(AcHost *host) {
  int64_t first = host->model->resident_bytes, end = host->model->weight_bytes;
  if (first == end) return true;
  if (ac_cuda_start_loader(&host->run, NULL, first, end))
    return ac_weights_read(host, first, host->run.cuda->loader.pinned, end - first);
  return ac_host_fail(host, ARENAC_BAD_DEVICE, "cannot pin %zu bytes of streamed weights: %s",
                      (size_t)(end - first), host->run.cuda->failure.cause);
}

// Engines are tried in an arena of the context's own. Only a run may write to the caller's, which
// until then may hold anything of the caller's, so there they meet their trial in the first run.
static void prepare(AcHost *host, const AcTrialOptions *trials) {
  AcTrialOptions own = {host->options.arena, host->model->description.arena_bytes};
  if (!host->owns_arena || !own.idle) own.idle_bytes = 0;
  if (!trials) trials = &own;
  host->run.cuda->trials = (AcCudaTrials){{trials->idle, trials->idle_bytes},
                                          host->model->description.resident_bytes,
                                          trials->times_engines};
  // Preparing takes only offsets from the arena's address, so any will do where there is none.
  host->run.arena = host->options.arena ? host->options.arena : (void *)host;
  ac_model_prepare(&host->run);
  host->run.step = AC_NONE;
}

bool ac_target_load(AcHost *host, const AcTrialOptions *trials) {
  if (ac_weights_verify(host, host->readable_weights) && place_weights(host) &&
      pin_streamed_weights(host) && ac_system_check_file(host)) {
    prepare(host, trials);
    AC_CUDA_CALL(&host->run, cudaEventRecord, ac_cuda_host(host)->finished, host->options.stream);
  }
  return report(host);
}

// Returns whether the caller is capturing the stream.
static bool begin_work(AcHost *host, cudaStream_t stream) {
  enum cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  host->run.cuda->stream = stream;
  if (AC_CUDA_CALL(&host->run, cudaStreamIsCapturing, stream, &capture) && !capture)
    AC_CUDA_CALL(&host->run, cudaStreamWaitEvent, stream, ac_cuda_host(host)->finished, 0);
  return capture != cudaStreamCaptureStatusNone;
}

static bool end_work(AcHost *host, bool is_captured) {
  if (!is_captured)
    AC_CUDA_CALL(&host->run, cudaEventRecord, ac_cuda_host(host)->finished, host->run.cuda->stream);
  return report(host);
}

void ac_cuda_launch_steps(AcHost *host) {
  AcRun *run = &host->run;
  run->cuda->loader.bytes = 0;
  ac_cuda_forget_names(run->cuda);
  ac_model_run(run);
  run->step = AC_NONE;
  ac_load_wait(run);
  host->streamed_bytes = run->cuda->loader.bytes;
}

bool ac_target_launch(AcHost *host, arenac_launch *launch) {
  const char *reason_to_wait = ac_cuda_reason_to_wait(host->model);
  if (reason_to_wait && !(launch->flags & ARENAC_MAY_WAIT))
    return ac_host_refuse(host,
                          "the launch: %s, so a run has to wait for the device; allow that with "
                          "ARENAC_MAY_WAIT",
                          reason_to_wait);
  bool is_captured = begin_work(host, launch->stream);
  bool takes_turn = host->claim && !is_captured;
  if (takes_turn) ac_turns_await(host, &ac_cuda_host(host)->turns);
  if (ac_cuda_failed(&host->run)) return report(host);
  if (host->run.cuda->late) host->run.cuda->late->store(&host->run);
  host->run.cuda->cache.holder = is_captured ? AC_CALLERS_GRAPHS : 0;
  bool may_replay = !is_captured && !reason_to_wait && !(launch->flags & ARENAC_NO_GRAPH);
  cudaGraphExec_t graph = may_replay ? ac_graphs_find(host) : NULL;
  if (graph)
    AC_CUDA_CALL(&host->run, cudaGraphLaunch, graph, launch->stream);
  else
    ac_cuda_launch_steps(host);
  if (takes_turn) ac_turns_record(host, &ac_cuda_host(host)->turns);
  launch->how = graph ? ARENAC_REPLAYED : is_captured ? ARENAC_CAPTURED : ARENAC_STEPPED;
  return end_work(host, is_captured);
}

static bool refuse_capture(AcHost *host) {
  return ac_host_refuse(host, "the state: it cannot be copied while the stream is captured");
}

bool ac_target_zero_state(AcHost *host, size_t offset, size_t size) {
  const arenac_options *options = &host->options;
  bool is_captured = begin_work(host, options->stream);
  if (is_captured && host->model->initial_bytes) return refuse_capture(host);
  AC_CUDA_CALL(&host->run, cudaMemsetAsync, (char *)options->state + offset, 0, size,
               options->stream);
  return end_work(host, is_captured);
}

static bool copy_state(AcHost *host, void *to, const void *from, size_t size,
                       enum cudaMemcpyKind kind) {
  if (begin_work(host, host->options.stream)) return refuse_capture(host);
  ac_cuda_check(&host->run, "copying the state",
                copy_and_wait(host, to, from, (int64_t)size, kind));
  return report(host);
}

bool ac_target_write_state(AcHost *host, size_t offset, const void *from, size_t size) {
  return copy_state(host, (char *)host->options.state + offset, from, size, cudaMemcpyHostToDevice);
}

bool ac_target_read_state(AcHost *host, size_t offset, void *to, size_t size) {
  return copy_state(host, to, (char *)host->options.state + offset, size, cudaMemcpyDeviceToHost);
}

bool ac_target_finish(AcHost *host, bool waits) {
  cudaEvent_t finished = ac_cuda_host(host)->finished;
  cudaError_t status = waits ? cudaEventSynchronize(finished) : ac_cuda_query(finished);
  if (status == cudaErrorNotReady)
    return ac_host_fail(host, ARENAC_PENDING, "the run: it has not finished");
  ac_cuda_check(&host->run, "the run", status);
  return report(host);
}

void ac_target_close(AcHost *host) {
  AcCudaHost *cuda = ac_cuda_host(host);
  if (!cuda) return;
  if (cuda->finished) {
    cudaEventSynchronize(cuda->finished);
    cudaEventDestroy(cuda->finished);
  }
  ac_turns_close(&cuda->turns);
  ac_graphs_close(&cuda->graphs);
  ac_cuda_stop_loader(&cuda->steps.loader);
  ac_cuda_release(&cuda->steps);
  if (host->fault) cudaFreeHost((void *)host->fault);
  free(cuda);
}

void *ac_target_allocate(AcHost *host, size_t size, const char *name) {
  void *memory = NULL;
  cudaError_t status = cudaMalloc(&memory, size);
  if (status == cudaSuccess) return memory;
  cudaGetLastError(); // the caller's next check is not about this
  ac_host_fail(host, status == cudaErrorMemoryAllocation ? ARENAC_NO_MEMORY : ARENAC_BAD_DEVICE,
               "%s: %s, for %zu bytes", name, cudaGetErrorString(status), size);
  return NULL;
}

void ac_target_free(void *memory) { cudaFree(memory); }

static bool is_unknown(const void *address) {
  struct cudaPointerAttributes attributes;
  return cudaPointerGetAttributes(&attributes, address) == cudaSuccess &&
         attributes.type == cudaMemoryTypeUnregistered;
}

// A range may span several mappings, so the end of the first proves nothing. And some devices reach
// memory that CUDA does not know of, so neither does a start that is unknown.
bool ac_target_lacks(const void *start, size_t size) {
  return is_unknown((const char *)start + size - 1) && !is_unknown(start);
}
