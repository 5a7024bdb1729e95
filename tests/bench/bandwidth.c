// Prints the most bytes a second that some threads read from a buffer of a given size.
//
// usage: bandwidth BYTES THREADS
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { MOST_THREADS = 64, MOST_STREAMS = 8, ROUNDS = 5, HUGE_PAGE = 2 << 20 };

typedef uint64_t Line __attribute__((vector_size(64)));

typedef struct {
  const Line *lines;
  size_t count, streams;
  volatile uint64_t result; // so that the reading is not optimised away
} Share;

// Several streams at once keep more of the processor's prefetchers busy.
static void *read_share(void *argument) {
  Share *share = argument;
  const size_t length = share->count / share->streams;
  Line seen = {0};
  for (size_t i = 0; i < length; i++)
    for (size_t stream = 0; stream < share->streams; stream++)
      seen ^= share->lines[stream * length + i];
  for (size_t i = 0; i < sizeof seen / sizeof seen[0]; i++) share->result ^= seen[i];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double seconds_to_read(const Line *lines, size_t count, size_t threads, size_t streams) {
  pthread_t workers[MOST_THREADS];
  Share shares[MOST_THREADS];
  const double start = now();
  for (size_t i = 0; i < threads; i++) {
    shares[i] = (Share){lines + i * (count / threads), count / threads, streams};
    if (pthread_create(&workers[i], NULL, read_share, &shares[i])) abort();
  }
  for (size_t i = 0; i < threads; i++) pthread_join(workers[i], NULL);
  return now() - start;
}

int main(int argc, char **argv) {
  const size_t bytes = argc == 3 ? strtoull(argv[1], NULL, 10) : 0;
  const size_t threads = argc == 3 ? strtoull(argv[2], NULL, 10) : 0;
  void *buffer;
  if (!bytes || !threads || threads > MOST_THREADS || posix_memalign(&buffer, HUGE_PAGE, bytes)) {
    fputs("usage: bandwidth BYTES THREADS\n", stderr);
    return 2;
  }
  madvise(buffer, bytes, MADV_HUGEPAGE);
  memset(buffer, 1, bytes);
  double best = 0;
  for (int round = 0; round < ROUNDS; round++)
    for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 2) {
      const double rate =
          (double)bytes / seconds_to_read(buffer, bytes / sizeof(Line), threads, streams);
      if (rate > best) best = rate;
    }
  printf("%.0f\n", best);
  free(buffer);
  return 0;
}
