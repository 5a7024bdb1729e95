// Gives offsets to buffers with fixed lifetimes, so that those alive together never overlap and the
// highest end is low. It stands alone: it knows nothing of the IR and needs only libc.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
  int64_t lower, upper; // the lifetime, half-open
  int64_t size;
  int64_t alignment; // 0 counts as 1
  int64_t offset;    // the answer
} PackBuffer;

typedef struct {
  int64_t work_limit; // in the solver's own steps; 0 for its default in a compilation
} PackOptions;

typedef enum { PACK_FITS, PACK_IMPOSSIBLE, PACK_NOT_FOUND, PACK_OUT_OF_MEMORY } PackStatus;

typedef struct {
  PackStatus status;
  int64_t height, live_peak;
  bool optimal; // proved
} PackResult;

PackResult pack_solve(PackBuffer *buffers, int count, const PackOptions *options);
