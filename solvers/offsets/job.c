// The packer's scratch memory, its count of work, and its one sort.
#include "solvers/offsets/job.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 18, WORK_BETWEEN_POLLS = 1 << 20, SHORT_LIST = 48 };

struct Chunk {
  Chunk *next;
  size_t size;
  alignas(max_align_t) unsigned char bytes[];
};

// Spare chunks lie in the order they were first used, so a repeated pass finds its own again.
static Chunk *chunk_take(Job *job, size_t size) {
  Chunk *chunk = job->spare;
  if (chunk) job->spare = chunk->next;
  if (chunk && chunk->size >= size) return chunk;
  free(chunk);
  if (size < CHUNK_BYTES) size = CHUNK_BYTES;
  chunk = malloc(sizeof(Chunk) + size);
  if (!chunk) longjmp(*job->out_of_memory, 1);
  chunk->size = size;
  return chunk;
}

void *pack_alloc(Job *job, int64_t count, size_t size) {
  if ((uint64_t)count > SIZE_MAX / 2 / size) longjmp(*job->out_of_memory, 1);
  size_t bytes = ((size_t)count * size + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  if (!job->top.chunk || bytes > job->top.chunk->size - job->top.used) {
    Chunk *chunk = chunk_take(job, bytes);
    chunk->next = job->top.chunk;
    job->top = (Mark){.chunk = chunk};
  }
  void *memory = job->top.chunk->bytes + job->top.used;
  job->top.used += bytes;
  return memset(memory, 0, bytes);
}

void pack_release(Job *job, Mark mark) {
  while (job->top.chunk != mark.chunk) {
    Chunk *chunk = job->top.chunk;
    job->top.chunk = chunk->next;
    chunk->next = job->spare;
    job->spare = chunk;
  }
  job->top = mark;
}

void pack_release_all(Job *job) {
  pack_release(job, (Mark){0});
  while (job->spare) {
    Chunk *chunk = job->spare;
    job->spare = chunk->next;
    free(chunk);
  }
}

bool pack_spend(Job *job, int64_t work) {
  job->progress.work += work;
  if (job->progress.work >= job->options.work_limit) job->stopped = true;
  if (job->options.poll && !job->stopped && job->progress.work >= job->next_poll) {
    job->next_poll = job->progress.work + WORK_BETWEEN_POLLS;
    job->stopped = !job->options.poll(job->options.user, &job->progress);
  }
  return !job->stopped;
}

int *pack_identity(Job *job, int count) {
  int *order = PACK_NEW(job, int, count);
  for (int i = 0; i < count; i++) order[i] = i;
  return order;
}

static void insertion_sort(int *order, int count, const int64_t *keys) {
  for (int i = 1; i < count; i++) {
    int moving = order[i], at = i;
    for (; at > 0 && keys[order[at - 1]] > keys[moving]; at--) order[at] = order[at - 1];
    order[at] = moving;
  }
}

static int key_digit(int64_t key, int64_t least, int shift) {
  return (int)(((uint64_t)key - (uint64_t)least) >> shift & 255);
}

// A radix sort that skips the digits in which all keys agree.
void pack_sort(Job *job, int *order, int count, const int64_t *keys) {
  pack_spend(job, 8 * (int64_t)count);
  if (count <= SHORT_LIST) {
    insertion_sort(order, count, keys);
    return;
  }
  int64_t least = INT64_MAX;
  uint64_t varying = 0;
  for (int i = 0; i < count; i++) least = lesser(least, keys[order[i]]);
  for (int i = 0; i < count; i++) varying |= (uint64_t)keys[order[i]] - (uint64_t)least;

  Mark mark = job->top;
  int *sorted = PACK_NEW(job, int, count);
  for (int shift = 0; shift < 64; shift += 8) {
    if (!(varying >> shift & 255)) continue;
    int starts[257] = {0};
    for (int i = 0; i < count; i++) starts[key_digit(keys[order[i]], least, shift) + 1]++;
    for (int digit = 0; digit < 256; digit++) starts[digit + 1] += starts[digit];
    for (int i = 0; i < count; i++)
      sorted[starts[key_digit(keys[order[i]], least, shift)]++] = order[i];
    memcpy(order, sorted, (size_t)count * sizeof *order);
    pack_spend(job, 3 * (int64_t)count);
  }
  pack_release(job, mark);
}
