// Gives offsets to buffers with fixed lifetimes, so that those alive together never overlap and the
// highest end is low. It stands alone: it knows nothing of the IR and needs only libc.
//
// A zeroed field always means its default. There is no global state, and the answer depends only on
// the buffers, the options and when `poll` says to stop.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#ifdef __GNUC__
#define PACK_EXPORT __attribute__((visibility("default")))
#else
#define PACK_EXPORT
#endif

#ifdef __cplusplus
extern "C" {
#endif

// A stretch of a buffer's lifetime in which it holds only some of its bytes, or none.
typedef struct {
  int64_t lower, upper; // half-open
  int64_t from, to;     // the bytes still held, half-open
} PackGap;

typedef struct {
  int64_t lower, upper; // the lifetime, half-open
  int64_t size;
  int64_t alignment; // 0 counts as 1
  int64_t offset;    // the answer
  bool pinned;       // `offset` is given, and stays
  int gap_count;
  const PackGap *gaps; // in order of time, and apart
} PackBuffer;

typedef struct {
  int64_t height;      // of the best packing so far; 0 before the first
  int64_t lower_bound; // no packing is lower
  int64_t work;
} PackProgress;

#define PACK_UNLIMITED INT64_MAX

typedef struct {
  // In the solver's own steps, each about a nanosecond. 0 gives half a second's worth, and more in
  // proportion to the number of buffers. One valid packing is finished whatever the limit.
  int64_t work_limit;
  int64_t capacity; // stop at the first packing this low; 0 to minimise
  // Called about once a millisecond. Returning false ends the search with its best so far.
  bool (*poll)(void *user, const PackProgress *progress);
  void *user;
} PackOptions;

typedef enum {
  PACK_FITS,       // within the capacity, if there is one
  PACK_IMPOSSIBLE, // proved: nothing fits the capacity
  PACK_NOT_FOUND,  // the search ended with neither a fit nor a proof
  PACK_OUT_OF_MEMORY,
  PACK_INVALID, // see `fault`
} PackStatus;

// After the first three statuses the buffers hold the best packing found, even one that is over the
// capacity. After the others they are unchanged.
typedef struct {
  PackStatus status;
  int64_t height, live_peak;
  bool optimal;        // proved
  int64_t lower_bound; // proved; at least the live peak
  int64_t work;
  const char *fault; // for PACK_INVALID: a constant string that says what is wrong with
  int culprit;       // this buffer
} PackResult;

// `options` may be NULL.
PACK_EXPORT PackResult pack_solve(PackBuffer *buffers, int count, const PackOptions *options);

#ifdef __cplusplus
}
#endif
