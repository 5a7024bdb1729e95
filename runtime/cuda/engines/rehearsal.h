// Runs an engine at start-up, on stand-ins for its operands, to see that it runs and how fast.
#ifndef ARENAC_RUNTIME_CUDA_ENGINES_REHEARSAL_H
#define ARENAC_RUNTIME_CUDA_ENGINES_REHEARSAL_H

#include "runtime/cuda/engines/engine.h"

typedef struct {
  AcCudaOperands operands;
  void *workspace;
  bool has_room; // if not, nothing is run
} AcRehearsal;

AcRehearsal ac_rehearsal_stage(const AcRun *run, const AcCudaProduct *product,
                               size_t workspace_size);
// False if the library refuses the engine. A fault on the device is the run's failure too.
bool ac_rehearsal_try(AcRun *run, const AcRehearsal *rehearsal, const AcCudaEngine *engine);
// In milliseconds, of an engine that has been tried in a rehearsal with room.
float ac_rehearsal_time(AcRun *run, const AcRehearsal *rehearsal, const AcCudaEngine *engine);

#endif
