// A rehearsal allocates nothing. Its numbers mean nothing either, so the operands that are only
// read may lie on top of each other, or of the weights:
//
//   idle memory: | workspace | y | a, b, bias and residual, where they fit |
#include "runtime/cuda/engines/rehearsal.h"

#include <math.h>

#include "runtime/cuda/state.h"

enum { TIMINGS = 3, RUNS_A_TIMING = 8 };

typedef struct {
  const char *address;
  size_t size;
} Room;

// Past a fully aligned address, a stand-in is aligned no better than its operand.
static size_t skew(const AcCudaTensor *tensor) {
  return (size_t)tensor->alignment % AC_CUDA_ALIGNMENT;
}

static size_t reach(arenac_element_type type, const AcCudaTensor *tensor) {
  size_t last = 0;
  for (int axis = 0; axis < AC_CUDA_AXES; axis++)
    last += (size_t)(tensor->extents[axis] - 1) * (size_t)tensor->strides[axis];
  return skew(tensor) + (last + 1) * (size_t)ac_cuda_size(type);
}

static bool stand_in(arenac_element_type type, const AcCudaTensor *tensor, Room best, Room other,
                     const void **out_address) {
  if (!ac_cuda_present(tensor)) return true;
  Room room = reach(type, tensor) <= best.size ? best : other;
  if (reach(type, tensor) > room.size) return false;
  *out_address = room.address + skew(tensor);
  return true;
}

AcRehearsal ac_rehearsal_stage(const AcRun *run, const AcCudaProduct *product,
                               size_t workspace_size) {
  const AcCudaTrials *trials = &run->cuda->trials;
  arenac_element_type type = product->type;
  size_t y_at = (size_t)ac_cuda_round_up((int64_t)workspace_size);
  size_t y_end = y_at + (size_t)ac_cuda_round_up((int64_t)reach(type, &product->y));
  if (y_end > trials->idle.size) return (AcRehearsal){.has_room = false};

  char *idle = trials->idle.address;
  Room rest = {idle + y_end, trials->idle.size - y_end};
  Room weights = {run->weights, trials->weight_bytes};
  AcCudaOperands at = {.y = idle + y_at + skew(&product->y)};
  if (product->in_place) at.residual = at.y;
  bool has_room =
      stand_in(ac_cuda_factor_type(product), &product->a, rest, weights, &at.a) &&
      stand_in(ac_cuda_factor_type(product), &product->b, weights, rest, &at.b) &&
      stand_in(type, &product->bias, weights, rest, &at.bias) &&
      (product->in_place || stand_in(type, &product->residual, rest, weights, &at.residual));
  return (AcRehearsal){at, idle, has_room};
}

bool ac_rehearsal_try(AcRun *run, const AcRehearsal *rehearsal, const AcCudaEngine *engine) {
  if (!rehearsal->has_room) return true;
  bool ran = engine->execute(run, engine, rehearsal->operands, rehearsal->workspace);
  if (!ran) run->cuda->failure.call = NULL; // whatever it spoiled was a stand-in
  return AC_CUDA_CALL(run, cudaStreamSynchronize, run->cuda->stream) && ran;
}

float ac_rehearsal_time(AcRun *run, const AcRehearsal *rehearsal, const AcCudaEngine *engine) {
  cudaStream_t stream = run->cuda->stream;
  cudaEvent_t start = NULL, end = NULL;
  float best = INFINITY;
  bool works =
      AC_CUDA_CALL(run, cudaEventCreate, &start) && AC_CUDA_CALL(run, cudaEventCreate, &end);
  for (int timing = 0; works && timing < TIMINGS; timing++) {
    float milliseconds = 0;
    works = AC_CUDA_CALL(run, cudaEventRecord, start, stream);
    for (int i = 0; works && i < RUNS_A_TIMING; i++)
      works = engine->execute(run, engine, rehearsal->operands, rehearsal->workspace);
    works = works && AC_CUDA_CALL(run, cudaEventRecord, end, stream) &&
            AC_CUDA_CALL(run, cudaEventSynchronize, end) &&
            AC_CUDA_CALL(run, cudaEventElapsedTime, &milliseconds, start, end);
    if (works && milliseconds < best) best = milliseconds;
  }
  if (start) cudaEventDestroy(start);
  if (end) cudaEventDestroy(end);
  return best / RUNS_A_TIMING;
}
