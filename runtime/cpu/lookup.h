// Takes columns out of a product's packed weights, for an embedding that is tied to them.
#ifndef ARENAC_RUNTIME_CPU_LOOKUP_H
#define ARENAC_RUNTIME_CPU_LOOKUP_H

#include "runtime/abi/run.h"

#include <stdbool.h>

typedef struct {
  int64_t rows, columns; // of the matrix before it was packed
  int element_bytes;
  bool in_words; // as codes are (narrow/layout.h), or else an element at a time
  bool nibbles;  // each element is two codes
  uint8_t flip;  // what packing did to each byte
  int64_t count; // of the indices
  int index_bytes;
} AcLookup;

// Writes the columns one after another. An index may count from the end, and one that is out of
// range faults the step.
void ac_lookup(AcRun *run, const AcLookup *lookup, void *to, const void *packed,
               const void *indices);

#endif
