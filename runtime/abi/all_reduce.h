// Where the ranks that share a batch meet. A failure is kept, and ends the run with an error.
#ifndef ARENAC_RUNTIME_ALL_REDUCE_H
#define ARENAC_RUNTIME_ALL_REDUCE_H

#include "runtime/abi/run.h"

#ifdef __cplusplus
extern "C" {
#endif

// Gives every rank the same mean of their floats or doubles. `to` may be `from`.
void ac_all_reduce(AcRun *run, void *to, const void *from, int64_t count, size_t element_size);

#ifdef __cplusplus
}
#endif
#endif
