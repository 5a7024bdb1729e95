// Exercises the thread pool; built with ThreadSanitizer where the compiler has it.
#include "runtime/cpu/threads.h"

#include "runtime/cpu/strip.h"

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

enum { LINES = 61, UNITS = 5 };

static void visit_cells(const void *argument, AcShare share) {
  const Job *job = argument;
  for (int64_t line = share.first_line; line < share.end_line; line++)
    for (int64_t unit = share.first_unit; unit < share.end_unit; unit++) {
      job->visits[line * UNITS + unit]++;
      job->calls[share.thread]++;
    }
}

// Only one thread claims to have worked, so it is the quickest however long each takes.
static double claim_work(const void *quickest, int thread) {
  nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  return thread == *(const int *)quickest;
}

static bool quickest_gets_most(AcRun *run, int quickest, int64_t least_lines) {
  for (int round = 0; round < 12; round++) ac_parallel_paced(run, claim_work, &quickest);
  int visits[LINES * UNITS] = {0}, cells[MOST_THREADS] = {0};
  const AcGrid grid = {LINES, UNITS, 1e6, .least_lines = least_lines};
  ac_share_grid(run, grid, visit_cells, &(Job){visits, cells});
  for (int cell = 0; cell < LINES * UNITS; cell++)
    if (visits[cell] != 1) return false;
  const int even_share = LINES * UNITS / ac_thread_count(run);
  return least_lines || cells[quickest] > even_share * 5 / 4; // pieces go to whoever is free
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
    if (threads > 1 && !(quickest_gets_most(&run, 0, 0) && quickest_gets_most(&run, 1, 0) &&
                         quickest_gets_most(&run, 0, 2))) {
      fprintf(stderr, "uneven parts went wrong with %d threads\n", threads);
      return 1;
    }
    ac_threads_stop(run.threads);
  }
  return 0;
}
