// Streamed weights: those past the resident ones, which generated code fetches as it needs them.
// Offsets count from the first weight. A failure is kept, and ends the run with an error.
#ifndef ARENAC_RUNTIME_LOAD_H
#define ARENAC_RUNTIME_LOAD_H

#include "runtime/abi/run.h"

#ifdef __cplusplus
extern "C" {
#endif

// Starts a copy into the arena, after every step so far has finished with those bytes. It may go on
// beside later steps.
void ac_load(AcRun *run, void *to, int64_t offset, int64_t bytes);
// Later steps see every copy that was started before this.
void ac_load_wait(AcRun *run);
// A copy that later steps see without that.
void ac_load_now(AcRun *run, void *to, int64_t offset, int64_t bytes);

typedef struct {
  int64_t rows, row_bytes;
  int64_t count;                   // of the indices
  int64_t index_stride, to_stride; // from one index to the next in elements, and one row in bytes
  int index_bytes;                 // 4 or 8; they are signed, and may count from the end
} AcRowLoad;

// Copies the rows that `indices` name to `to`, as one ordinary step. The table
// at `offset` may be resident too. An index out of range faults the step.
void ac_load_rows(AcRun *run, const AcRowLoad *load, int64_t offset, void *to, const void *indices);

#ifdef __cplusplus
}
#endif
#endif
