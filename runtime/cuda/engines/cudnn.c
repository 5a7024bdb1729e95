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
  void *workspace;
} Engine;

static bool check(AcRun *run, const char *call, cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS || ac_cuda_fail(run, call, cudnnGetErrorString(status));
}
#define CALL(function, ...) check(run, #function, function(__VA_ARGS__))

// Tells cuDNN where the graph's tensors and the workspace are.
static bool bind(AcRun *run, const Engine *engine, AcCudaOperands operands,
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
              CUDNN_TYPE_VOID_PTR, 1, &engine->workspace) &&
         CALL(cudnnBackendFinalize, pack);
}

static void execute(AcRun *run, const AcCudaEngine *base, AcCudaOperands operands) {
  const Engine *engine = (const Engine *)base;
  cudnnBackendDescriptor_t pack;
  if (!CALL(cudnnBackendCreateDescriptor, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR, &pack)) return;
  if (bind(run, engine, operands, pack))
    CALL(cudnnBackendExecute, engine->cudnn.handle, engine->plan.execution, pack);
  CALL(cudnnBackendDestroyDescriptor, pack);
  if (engine->product.in_place) operands.residual = NULL;
  if (!engine->plan.fused) ac_cuda_finish(run, &engine->product, operands);
}

static void destroy(AcCudaEngine *base) {
  Engine *engine = (Engine *)base;
  ac_cudnn_plan_release(&engine->cudnn, &engine->plan);
  free(engine);
}

static AcCudaEngine *choose(AcRun *run, const void *problem, AcCudaWorkspace workspace) {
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
               .product = conv->product,
               .workspace = workspace.address};
  AcCudnnPlan *plan = &engine->plan;
  if (!ac_cudnn_plan(&engine->cudnn, conv, (int64_t)workspace.size, plan)) {
    free(engine);
    return NULL;
  }
  snprintf(engine->base.name, sizeof engine->base.name, "cuDNN engine %lld, %s, workspace %lld",
           (long long)plan->engine, plan->fused ? "fused" : "not fused",
           (long long)plan->workspace_size);
  return &engine->base;
}

static void close_library(void *handle) { cudnnDestroy(handle); }

void ac_cudnn_open(AcRun *run) {
  int64_t before = ac_cuda_free_bytes(run);
  cudnnHandle_t handle;
  if (ac_cuda_failed(run) || !CALL(cudnnCreate, &handle)) return;
  CALL(cudnnSetStream, handle, run->cuda->stream);
  run->cuda->cudnn =
      (AcCudaLibrary){handle, before - ac_cuda_free_bytes(run), choose, close_library};
}
