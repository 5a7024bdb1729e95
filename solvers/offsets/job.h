// What every part of the packer shares during one call of pack_solve: scratch memory that is
// released in stack order, the count of work done, and a seeded source of random numbers.
#pragma once

#include "solvers/offsets/pack.h"

#include <setjmp.h>
#include <stddef.h>

typedef struct Chunk Chunk;

typedef struct {
  Chunk *chunk;
  size_t used;
} Mark;

typedef struct {
  Mark top;
  Chunk *spare;           // released, and kept for the next allocation
  jmp_buf *out_of_memory; // where pack_alloc goes when it fails
  PackOptions options;
  PackProgress progress;
  int64_t next_poll;
  bool stopped; // by the work limit or the caller
  uint64_t random;
} Job;

void *pack_alloc(Job *job, int64_t count, size_t size); // zeroed
#define PACK_NEW(job, Type, count) ((Type *)pack_alloc(job, count, sizeof(Type)))
// Frees whatever was allocated since `job->top` was `mark`.
void pack_release(Job *job, Mark mark);
void pack_release_all(Job *job);

// Counts work. Returns false once the job must stop.
bool pack_spend(Job *job, int64_t work);

// Stably sorts `order`, a list of indices into `keys`, by rising key.
void pack_sort(Job *job, int *order, int count, const int64_t *keys);
int *pack_identity(Job *job, int count);

// Uniform below `limit`.
static inline int pack_random(Job *job, int limit) {
  job->random = job->random * 6364136223846793005u + 1442695040888963407u;
  return (int)((job->random >> 32) * (uint64_t)limit >> 32);
}

// Close to LOG_ONE times the binary logarithm of a positive value, and the same on every machine.
enum { LOG_ONE = 1 << 16 };
static inline int pack_log(int64_t value) {
  int zeros = __builtin_clzll((uint64_t)value);
  return (62 - zeros) * LOG_ONE + (int)((uint64_t)value << zeros >> 47);
}

static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t align_up(int64_t offset, int64_t alignment) {
  return alignment == 1 ? offset : (offset + alignment - 1) / alignment * alignment;
}
