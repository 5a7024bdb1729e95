// Exercises the thread pool; built with ThreadSanitizer where the compiler has it.
#include "runtime/cpu/threads.h"

#include <stdbool.h>
#include <stdio.h>
#include <time.h>

enum { MOST_THREADS = 4, MOST_ITEMS = 13, ROUNDS = 300 };

// Plain memory, so that a missing synchronisation is a race.
typedef struct {
  int *visits, *calls;
} Job;

static void visit(const void *argument, int64_t begin, int64_t end, int thread) {
  const Job *job = argument;
  for (int64_t item = begin; item < end; item++) job->visits[item]++;
  job->calls[thread]++;
}

static bool round_is_right(AcRun *run, int items) {
  int visits[MOST_ITEMS] = {0}, calls[MOST_THREADS] = {0};
  ac_parallel(run, visit, &(Job){visits, calls}, items);
  for (int item = 0; item < MOST_ITEMS; item++)
    if (visits[item] != (item < items)) return false;
  for (int thread = 0; thread < MOST_THREADS; thread++)
    if (calls[thread] != (thread < items && thread < ac_thread_count(run))) return false;
  return true;
}

int main(void) {
  for (int threads = 0; threads <= MOST_THREADS; threads++) {
    AcRun run = {.threads = threads ? ac_threads_start(threads) : NULL};
    if (threads && !run.threads) return 1;
    for (int round = 1; round <= ROUNDS; round++) {
      if (!round_is_right(&run, round % MOST_ITEMS)) {
        fprintf(stderr, "round %d went wrong with %d threads\n", round, threads);
        return 1;
      }
      // Pauses around the workers' patience catch them spinning, asleep and falling asleep.
      if (round % 10 == 0) nanosleep(&(struct timespec){.tv_nsec = round * 7000L}, NULL);
    }
    ac_threads_stop(run.threads);
  }
  return 0;
}
