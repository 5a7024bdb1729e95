// Convolutions through cuDNN: the handle, and running the plans that cudnn_graph.c finds.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/cuda/engines/cudnn_graph.h"
#include "runtime/cuda/state.h"

typedef struct {
  AcCudaEngine base;
  AcCudnn cudnn;
  AcCudnnPlan plan;
  AcCudaProduct product;
} Engine;

static bool check(AcRun *run, const char *call, cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS || ac_cuda_fail(run, call, cudnnGetErrorString(status));
}
#define CALL(function, ...) check(run, #function, function(__VA_ARGS__))

// Tells cuDNN where the graph's tensors and the workspace are.
static bool bind(AcRun *run, const Engine *engine, AcCudaOperands operands, void *workspace,
                 cudnnBackendDescriptor_t pack) {
  bool fused = engine->plan.fused;
  const void *by_id[] = {[AC_CUDNN_X] = operands.a,
                         [AC_CUDNN_WEIGHTS] = operands.b,
                         [AC_CUDNN_BIAS] = fused ? operands.bias : NULL,
                         [AC_CUDNN_RESIDUAL] = fused ? operands.residual : NULL,
                         [AC_CUDNN_Y] = operands.y};
  const void *addresses[AC_CUDNN_Y];
  int64_t ids[AC_CUDNN_Y], count = 0;
  for (int id = AC_CUDNN_X; id <= AC_CUDNN_Y; id++) {
    if (!by_id[id]) continue;
    ids[count] = id;
    addresses[count++] = by_id[id];
  }
  return CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
              count, ids) &&
         CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
              CUDNN_TYPE_VOID_PTR, count, addresses) &&
         CALL(cudnnBackendSetAttribute, pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE,
              CUDNN_TYPE_VOID_PTR, 1, &workspace) &&
         CALL(cudnnBackendFinalize, pack);
}

// Each run of a library may bring its own stream.
static bool follow_stream(AcRun *run, cudnnHandle_t handle) {
  cudaStream_t stream = NULL;
  return CALL(cudnnGetStream, handle, &stream) &&
         (stream == run->cuda->stream || CALL(cudnnSetStream, handle, run->cuda->stream));
}

// An argument that the library does not take is refused before any work starts.
static bool was_turned_down(cudnnStatus_t status) {
  int category = CUDNN_STATUS_CATEGORY(status);
  return category == CUDNN_STATUS_NOT_SUPPORTED || category == CUDNN_STATUS_BAD_PARAM;
}

static bool execute(AcRun *run, const AcCudaEngine *base, AcCudaOperands operands,
                    void *workspace) {
  const Engine *engine = (const Engine *)base;
  cudnnHandle_t handle = engine->cudnn.handle;
  cudnnBackendDescriptor_t pack;
  if (!follow_stream(run, handle) ||
      !CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack))
    return false;
  cudnnStatus_t status = bind(run, engine, operands, workspace, pack)
                             ? cudnnBackendExecute(handle, engine->plan.execution, pack)
                             : CUDNN_STATUS_BAD_PARAM;
  CALL(cudnnBackendDestroyDescriptor, pack);
  if (status != CUDNN_STATUS_SUCCESS) {
    cudaGetLastError(); // of a launch that failed within the library
    if (engine->product.in_place && !was_turned_down(status))
      check(run, "cudnnBackendExecute", status);
    return false;
  }
  if (engine->product.in_place) operands.residual = NULL;
  if (!engine->plan.fused) ac_cuda_finish(run, &engine->product, operands);
  return true;
}

static void destroy(AcCudaEngine *base) {
  Engine *engine = (Engine *)base;
  ac_cudnn_plan_release(&engine->cudnn, &engine->plan);
  free(engine);
}

static AcCudaEngine *next(AcRun *run, const void *problem, size_t workspace_size,
                          AcCudaCursor *cursor) {
  const AcCudaConv *conv = problem;
  Engine *engine = malloc(sizeof *engine);
  if (!engine) {
    ac_cuda_fail(run, "malloc", "out of host memory");
    return NULL;
  }
  *engine =
      (Engine){.base = {.execute = execute, .destroy = destroy},
               .cudnn = {cudnnBackendCreateDescriptor, cudnnBackendDestroyDescriptor,
                         cudnnBackendSetAttribute, cudnnBackendGetAttribute, cudnnBackendFinalize,
                         .handle = run->cuda->cudnn.handle, .allows_tf32 = run->cuda->allows_tf32},
               .product = conv->product};
  AcCudnnPlan *plan = &engine->plan;
  if (!ac_cudnn_plan(&engine->cudnn, conv, (int64_t)workspace_size, cursor, plan)) {
    free(engine);
    return NULL;
  }
  snprintf(engine->base.key, sizeof engine->base.key, "cudnn-%d-%d-%lld", cursor->list,
           cursor->rank - 1, (long long)plan->engine);
  int length = snprintf(engine->base.name, sizeof engine->base.name,
                        "cuDNN engine %lld, %s, workspace %lld", (long long)plan->engine,
                        plan->fused ? "fused" : "not fused", (long long)plan->workspace_size);
  if (cursor->lacked)
    snprintf(engine->base.name + length, sizeof engine->base.name - (size_t)length,
             "; short of room: a better one takes %lld", (long long)cursor->lacked);
  return &engine->base;
}

static void close_library(void *handle) { cudnnDestroy(handle); }

void ac_cudnn_open(AcRun *run) {
  int64_t before = ac_cuda_free_bytes(run);
  cudnnHandle_t handle;
  if (ac_cuda_failed(run) || !CALL(cudnnCreate, &handle)) return;
  CALL(cudnnSetStream, handle, run->cuda->stream);
  run->cuda->cudnn = (AcCudaLibrary){handle, before - ac_cuda_free_bytes(run), next, close_library};
}
