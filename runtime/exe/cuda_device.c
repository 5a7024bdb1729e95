// CUDA as a device: one stream, and one allocation.
//
//   | resident weights | inputs, outputs, state | arena |
//
// The device's free memory is read after each stage, so that a report can say where every byte
// went.
#include "runtime/exe/device.h"

#include "runtime/host/cuda.h"

#include <stdlib.h>

#ifdef AC_EMULATED
#include "runtime/emulator/hooks.h"
enum { IS_EMULATED = true };
#else
enum { IS_EMULATED = false };
#endif

typedef struct {
  struct cudaDeviceProp properties;
  void *allocation;
  int64_t planned_bytes;
  int64_t context_bytes, allocation_bytes, stage_bytes[AC_STAGE_LATER + 1];
  int64_t free_bytes;  // when it was last read
  int64_t allocations; // the later runs that took memory
  uint64_t graph_changes;
} Card;

static double mebibytes(int64_t bytes) { return (double)bytes / (1 << 20); }

static bool check(const AcDevice *device, const char *call, cudaError_t status, AcError *error) {
  if (status == cudaSuccess) return true;
  ac_error(error, "%s failed: %s", call, cudaGetErrorString(status));
  int step = device->host->self ? device->host->run.step : AC_NONE;
  if (step < 0 || step >= device->model->step_count) return false;
  return ac_error_within(error, "at or before step %d (%s)", step,
                         device->model->steps[step].kernel);
}
#define CALL(function, ...) check(device, #function, function(__VA_ARGS__), error)

// How far the free memory has fallen since the last call.
static int64_t newly_taken(Card *card) {
  size_t free_bytes, total_bytes;
  if (cudaMemGetInfo(&free_bytes, &total_bytes) != cudaSuccess) return 0;
  int64_t before = card->free_bytes;
  card->free_bytes = (int64_t)free_bytes;
  return before - card->free_bytes;
}

static bool start_context(AcDevice *device, AcError *error) {
  Card *card = device->state;
  int count = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0)
    return ac_error(error, "no usable CUDA GPU (%s); compile with --emulate to run without one",
                    cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status));
  size_t free_bytes = 0, total_bytes = 0;
  cudaStream_t stream = NULL;
  const int number = device->local_rank % count;
  bool started = CALL(cudaSetDevice, number) &&
                 CALL(cudaGetDeviceProperties, &card->properties, number) &&
                 CALL(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking) &&
                 CALL(cudaMemGetInfo, &free_bytes, &total_bytes);
  device->stream = stream;
  device->name = card->properties.name;
  card->free_bytes = (int64_t)free_bytes;
  card->context_bytes = (int64_t)(total_bytes - free_bytes);
  return started;
}

static bool allocate(AcDevice *device, AcError *error) {
  Card *card = device->state;
  const AcModel *model = device->model;
  int64_t io_at = ac_cuda_round_up(model->resident_bytes);
  int64_t arena_at = io_at + ac_cuda_round_up(device->io_bytes);
  card->planned_bytes = arena_at + ac_cuda_round_up(model->arena_bytes);

  // Even a model of no bytes gets addresses.
  cudaError_t status =
      cudaMalloc(&card->allocation, card->planned_bytes ? (size_t)card->planned_bytes : 1);
  if (status == cudaErrorMemoryAllocation)
    return ac_error(
        error,
        "the model needs %.1f MiB of device memory (weights %.1f, %s %.1f, arena %.1f), "
        "but %s has %.1f MiB free",
        mebibytes(card->planned_bytes), mebibytes(model->resident_bytes),
        model->trains ? "trained weights, optimizer and io" : "io", mebibytes(device->io_bytes),
        mebibytes(model->arena_bytes), device->name, mebibytes(card->free_bytes));
  if (!check(device, "cudaMalloc", status, error)) return false;
  card->allocation_bytes = newly_taken(card);
  device->resident = card->allocation;
  device->io = (char *)card->allocation + io_at;
  device->arena = (char *)card->allocation + arena_at;
  device->trials = (AcTrialOptions){device->io, (size_t)(card->planned_bytes - io_at)};
  return true;
}

bool ac_device_open(AcDevice *device, AcError *error) {
  device->is_emulated = IS_EMULATED;
  device->state = calloc(1, sizeof(Card));
  if (!device->state) return ac_error(error, "out of host memory");
  return start_context(device, error) && allocate(device, error);
}

// Nobody is left to tell of a failure here.
void ac_device_close(AcDevice *device) {
  Card *card = device->state;
  if (card && card->allocation) cudaFree(card->allocation);
  if (device->stream) cudaStreamDestroy(device->stream);
  free(card);
}

bool ac_device_synchronize(AcDevice *device, AcError *error) {
  return CALL(cudaStreamSynchronize, device->stream);
}

bool ac_device_copy(AcDevice *device, void *to, const void *from, size_t size, AcError *error) {
  return CALL(cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, device->stream) &&
         ac_device_synchronize(device, error);
}

bool ac_device_count_graphs(const AcDevice *device, int64_t *out_recordings,
                            int64_t *out_launches) {
  const AcGraphs *graphs = &ac_cuda_host(device->host)->graphs;
  *out_recordings = (int64_t)graphs->recordings;
  *out_launches = (int64_t)graphs->launches;
  return true;
}

static bool explain_held_length(const AcDevice *device, AcError *out) {
  const AcModel *model = device->model;
  const AcCudaLate *late = device->host->run.cuda->late;
  for (size_t i = 0; late && i < model->shapes.dimension_count; i++) {
    const int step = late->holders[i] - 1;
    if (step < 0 || !model->sizes[i].is_length) continue;
    ac_error(out, "the launch of step %d (%s) depends on '%s', so a graph serves only one length",
             step, model->steps[step].kernel, model->shapes.dimensions[i].name);
    return true;
  }
  return false;
}

bool ac_device_explain_stepping(const AcDevice *device, AcError *out) {
  const char *refusal = ac_cuda_host(device->host)->graphs.refusal;
  const char *cause = *refusal ? refusal : ac_cuda_reason_to_wait(device->model);
  if (cause) ac_error(out, "%s", cause);
  return cause || explain_held_length(device, out);
}

const char *ac_device_engine(const AcDevice *device, int step) {
  const AcCuda *cuda = device->host->run.cuda;
  return step < cuda->choice_count ? cuda->choices[step].name : NULL;
}

void ac_device_list_timed_engines(const AcDevice *device,
                                  void (*visit)(void *visitor, AcTimedEngine engine),
                                  void *visitor) {
  for (const AcCudaDecision *d = device->host->run.cuda->decisions; d; d = d->next)
    if (d->timed && d->engine)
      visit(visitor, (AcTimedEngine){d->problem, d->engine->key, d->engine->name, d->timed,
                                     d->milliseconds});
}

#ifdef AC_EMULATED
static void pass_launch_on(void *context, AcEmuLaunch launch) {
  const AcLaunchWatch *watch = context;
  watch->on_launch(watch->listener, (AcLaunch){launch.name, launch.blocks, launch.threads});
}

void ac_device_watch_launches(AcLaunchWatch *watch_or_null) {
  ac_emu_watch_launches(watch_or_null ? pass_launch_on : NULL, watch_or_null);
}

bool ac_device_is_left_idle(int64_t most_blocks, int64_t bytes) {
  return ac_emu_leaves_card_idle(most_blocks, bytes);
}
#else
void ac_device_watch_launches(AcLaunchWatch *watch_or_null) { (void)watch_or_null; }

bool ac_device_is_left_idle(int64_t most_blocks, int64_t bytes) {
  (void)most_blocks, (void)bytes;
  return false;
}
#endif

int64_t ac_device_allocations(AcDevice *device) { return ((Card *)device->state)->allocations; }

void ac_device_book(AcDevice *device, AcStage stage) {
  Card *card = device->state;
  // Each set of sizes has a graph of its own, so one may come or go in any run.
  uint64_t graph_changes = ac_cuda_host(device->host)->graphs.changes;
  if (stage == AC_STAGE_LATER && graph_changes != card->graph_changes) stage = AC_STAGE_RECORDING;
  card->graph_changes = graph_changes;
  int64_t taken = newly_taken(card);
  card->stage_bytes[stage] += taken;
  card->allocations += stage == AC_STAGE_LATER && taken > 0;
}

int ac_device_memory(const AcDevice *device, AcMemoryRow out_rows[AC_MAX_MEMORY_ROWS]) {
  const Card *card = device->state;
  const AcCuda *cuda = device->host->run.cuda;
  int64_t handles = cuda->cudnn.device_bytes + cuda->cublas.device_bytes;
  const AcMemoryRow parts[] = {
      {"  allocation", "allocation_bytes", card->planned_bytes, card->allocation_bytes},
      {"  cuDNN handle", "cudnn_bytes", AC_NONE, cuda->cudnn.device_bytes},
      {"  cuBLAS handle", "cublas_bytes", AC_NONE, cuda->cublas.device_bytes},
      {"  engines", "engine_bytes", AC_NONE, card->stage_bytes[AC_STAGE_OPENING] - handles},
      {"  lazily loaded code", "code_bytes", AC_NONE, card->stage_bytes[AC_STAGE_FIRST_RUN]},
      {"  CUDA graph", "graph_bytes", AC_NONE, card->stage_bytes[AC_STAGE_RECORDING]},
      {"  taken in later runs", "later_bytes", 0, card->stage_bytes[AC_STAGE_LATER]},
  };
  int count = 0;
  out_rows[count++] = (AcMemoryRow){"device, in all", "device_bytes", AC_NONE, 0};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
    out_rows[count++] = parts[i];
    out_rows[0].actual += parts[i].actual;
  }
  out_rows[count++] =
      (AcMemoryRow){"context, other programs", "context_bytes", AC_NONE, card->context_bytes};
  return count;
}
