// The rows of a streamed table, for whichever way a host has of reading weights.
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

// ac_load_rows, over a `read` that is complete on return. Rows that follow one another in the table
// are read at once.
static inline void ac_read_rows(AcRun *run, const AcRowLoad *load, char *to, const void *indices,
                                void (*read)(AcRun *, void *to, int64_t offset, int64_t bytes)) {
  int64_t first = 0, bytes = 0;
  for (int64_t i = 0; i < load->count; i++) {
    const int64_t row = ac_checked_index(run, indices, load->index_bytes, i, load->rows);
    const int64_t offset = load->offset + row * load->row_bytes;
    if (offset != first + bytes) {
      read(run, to, first, bytes);
      to += bytes;
      first = offset;
      bytes = 0;
    }
    bytes += load->row_bytes;
  }
  read(run, to, first, bytes);
}
