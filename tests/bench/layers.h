// What the benchmarks of layers share. Each run takes its weights from a fresh part of a large
// buffer, as a layer of a real model finds them in main memory. The best run is reported.
#pragma once

#include "runtime/cpu/threads.h"
#include "runtime/cpu/tile.h"
#include "runtime/cpu/vector.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { WEIGHT_FLOATS = 24 << 20, IMAGE_FLOATS = 5 << 20, HUGE_PAGE = 2 << 20, CHAINS = 12 };
static const double seconds_a_layer = 0.04;

typedef struct {
  AcRun run;
  float *x, *y, *weights;
  int64_t weights_used;
} Bench;

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline float *numbers(int64_t count) {
  float *data = aligned_alloc(HUGE_PAGE, (size_t)count * sizeof(float));
  if (!data) exit(1);
  madvise(data, (size_t)count * sizeof(float), MADV_HUGEPAGE);
  for (int64_t i = 0; i < count; i++) data[i] = (float)(i % 251 - 125) / 1000;
  return data;
}

static inline const float *fresh_weights(Bench *b, int64_t floats) {
  floats = ac_round_up(floats, 1024);
  if (b->weights_used + floats > WEIGHT_FLOATS) b->weights_used = 0;
  b->weights_used += floats;
  return b->weights + b->weights_used - floats;
}

static inline Bench bench_open(int threads) {
  return (Bench){{.threads = ac_threads_start(threads)},
                 numbers(IMAGE_FLOATS),
                 numbers(IMAGE_FLOATS),
                 numbers(WEIGHT_FLOATS)};
}

typedef struct {
  const float *from;
  float *sums;
} Reading;

// One core reads several streams faster than one.
static inline void read_lines(const void *job, int64_t begin, int64_t end, int thread) {
  enum { STREAMS = 8 };
  const Reading *r = job;
  Vec sum = {0};
  const int64_t each = (end - begin) / STREAMS;
  for (int64_t line = begin; line < begin + each; line++)
    for (int i = 0; i < STREAMS; i++) sum += vec_load(r->from + (line + i * each) * AC_LINE_FLOATS);
  vec_store(r->sums + thread * AC_LINE_FLOATS, sum);
}

// What a plain loop takes to read so many fresh bytes.
static inline double seconds_to_read(Bench *b, int64_t bytes) {
  const Reading reading = {fresh_weights(b, bytes / 4), b->y};
  const double start = now();
  ac_parallel(&b->run, read_lines, &reading, bytes / AC_CACHE_LINE);
  return now() - start;
}
