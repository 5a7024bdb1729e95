// What all the libraries in a process share. Its layout falls under AC_CLAIMS_VERSION.
#pragma once

#include "runtime/host/claims.h"

#include <pthread.h>

typedef struct AcTurns AcTurns; // runtime/host/cuda_turns.h

typedef struct {
  pthread_mutex_t turns_lock;
  AcTurns *turns; // of the contexts that are open on CUDA
  AcClaim claims[AC_CLAIM_LIMIT];
} AcProcess;

// Set as the library is loaded. NULL if there was no memory for it.
extern AcProcess *ac_process;
