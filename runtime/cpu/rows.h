// The indices of a table's rows.
#pragma once

#include "runtime/abi/load.h"

// Index `i`, counted from the start. One that is out of range faults the step, and reads as 0.
static inline int64_t ac_checked_index(AcRun *run, const void *indices, int index_bytes, int64_t i,
                                       int64_t limit) {
  const int64_t index =
      index_bytes == 4 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
  if (index >= -limit && index < limit) return index < 0 ? index + limit : index;
  if (!*run->fault) *run->fault = run->step + 1;
  return 0;
}
