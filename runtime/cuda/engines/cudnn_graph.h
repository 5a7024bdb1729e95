// A convolution as a cuDNN operation graph, and the search for an engine to run it. The executable
// searches at start-up on the real card. The compiler runs the same search against a description of
// a card, to learn how much workspace is worth having; it loads cuDNN only then, which is why the
// library is reached through pointers.
#ifndef ARENAC_RUNTIME_CUDA_ENGINES_CUDNN_GRAPH_H
#define ARENAC_RUNTIME_CUDA_ENGINES_CUDNN_GRAPH_H

#include <cudnn.h>

#include "runtime/cuda/engines/engine.h"

// The tensors' identifiers in a graph. Those after the last are for virtual tensors.
typedef enum {
  AC_CUDNN_X = 1,
  AC_CUDNN_WEIGHTS,
  AC_CUDNN_BIAS,
  AC_CUDNN_RESIDUAL,
  AC_CUDNN_Y,
} AcCudnnTensor;

typedef struct {
  __typeof__(cudnnBackendCreateDescriptor) *create;
  __typeof__(cudnnBackendDestroyDescriptor) *destroy;
  __typeof__(cudnnBackendSetAttribute) *set;
  __typeof__(cudnnBackendGetAttribute) *get;
  __typeof__(cudnnBackendFinalize) *finalize;
  cudnnHandle_t handle;            // or, without a card:
  cudnnBackendDescriptor_t device; // its properties
  bool allows_tf32;
} AcCudnn;

enum { AC_CUDNN_DESCRIPTORS = 32 };

typedef struct {
  cudnnBackendDescriptor_t configuration, execution;
  int64_t engine, workspace_size;
  // If not, the graph is the convolution alone, added to y where the residual is already there.
  bool fused;
  cudnnBackendDescriptor_t owned[AC_CUDNN_DESCRIPTORS];
  int owned_count;
} AcCudnnPlan;

// Finds the next engine that fits the workspace and keeps to the precision. False if there is none,
// which is also what any refusal by cuDNN comes to.
bool ac_cudnn_plan(const AcCudnn *cudnn, const AcCudaConv *conv, int64_t workspace_limit,
                   AcCudaCursor *cursor, AcCudnnPlan *out_plan);
void ac_cudnn_plan_release(const AcCudnn *cudnn, AcCudnnPlan *plan);

#endif
