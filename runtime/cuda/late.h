// Sizes that kernels read from the device, so that one recorded graph serves a state of any length.
//
// An extent that follows from such a length is split in two. The launch holds the part that is the
// same at every length. The rest is a late size: one of a few numbers in the arena, which the host
// works out and stores before each run. Steps name them by number, and number 0 is always zero.
//
// This header needs nothing of CUDA, since the compiler includes it too.
#ifndef ARENAC_RUNTIME_CUDA_LATE_H
#define ARENAC_RUNTIME_CUDA_LATE_H

#include <stdbool.h>

#include "runtime/abi/run.h"

enum { AC_CUDA_LATE_SIZES = 64 }; // at most, each an int64_t

typedef struct {
  size_t offset;             // in the arena
  void (*store)(AcRun *run); // queues that, on the run's stream
  const bool *is_held;       // for each of the run's sizes: whether any launch depends on it
} AcCudaLate;

#endif
