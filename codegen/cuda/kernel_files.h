// Which of the runtime's CUDA kernels a program has to be built with.
#pragma once

#include "codegen/codegen.h"

// False for a file of kernels that the program never calls, on which nvcc would spend many seconds.
bool cuda_needs_kernel_file(const Program *program, const char *path);
