// The rows of a streamed table, for whichever way a host has of reading weights.
#pragma once

#include "runtime/abi/load.h"

// ac_load_rows, over a `read` that is complete on return. Rows that follow one another in the table
// are read at once.
static inline void ac_read_rows(AcRun *run, const AcRowLoad *load, char *to, const void *indices,
                                void (*read)(AcRun *, void *to, int64_t offset, int64_t bytes)) {
  int64_t first = 0, bytes = 0;
  for (int64_t i = 0; i < load->count; i++) {
    int64_t row =
        load->index_bytes == 4 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];
    if (row < -load->rows || row >= load->rows) {
      if (!*run->fault) *run->fault = run->step + 1;
      row = 0;
    }
    int64_t offset = load->offset + (row < 0 ? row + load->rows : row) * load->row_bytes;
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
