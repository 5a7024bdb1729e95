// Tells, on the device, whether two runs were in one arena at once. The host cannot: it does not
// know how the caller orders its streams.
#pragma once

#include "runtime/abi/run.h"

#ifdef __cplusplus
extern "C" {
#endif

// Each queues a kernel of one thread. Leaving sets `*out_shared` unless the run was alone in the
// arena whose first eight bytes are `word`.
void ac_cuda_enter_arena(AcRun *run, void *word);
void ac_cuda_leave_arena(AcRun *run, void *word, int32_t *out_shared);

#ifdef __cplusplus
}
#endif
