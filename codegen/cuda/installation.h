// Where this machine keeps the CUDA toolkit and NVIDIA's libraries. The compiler asks the same
// cuDNN about workspace that the executable is then linked with.
#pragma once

#include "base/context.h"

// NULL if there is none. Fails if CUDA_HOME names something else.
const char *cuda_find_toolkit(Context *cx);

// Both NULL if it is not installed.
typedef struct {
  const char *header, *library;
} CudaPackage;

// Each fails if its variable, CUDNN_HOME, CUBLAS_HOME or NCCL_HOME, names a folder that lacks it.
CudaPackage cuda_find_cudnn(Context *cx);
CudaPackage cuda_find_cublas(Context *cx);
CudaPackage cuda_find_nccl(Context *cx);
// In MPI_HOME, or else beside the mpicc in PATH. It starts the ranks on either target.
CudaPackage find_mpi(Context *cx);
