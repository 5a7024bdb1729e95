// The thread pool. The caller publishes a loop by raising a counter that the workers watch. A
// worker spins on it for a little longer than the gap between two steps, and then sleeps. The
// caller does the share of any worker that has not begun, so one that is asleep or has no processor
// delays nothing.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include "runtime/cpu/threads.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
  CACHE_LINE = 64,
  SPINS_PER_YIELD = 256,
  PATIENCE_NANOSECONDS = 1000 * 1000,
  MEMORY_NANOSECONDS = 500 * 1000, // of the threads' paces
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  STACK_BYTES = 2048 * 1024,
#else
  STACK_BYTES = 80 * 1024, // 64 KiB for a kernel, and the C library's own share
#endif
};

static const double most_lead = 0.4;

typedef unsigned long long Round;
#define LAST_ROUND ULLONG_MAX // tells the workers to end

typedef struct {
  _Alignas(CACHE_LINE) atomic_ullong claimed; // the last round in which its share was begun
  atomic_ullong finished;                     // and done
  double rate;                                // of its work in the last paced round
  AcThreads *pool;
  int index;
  pthread_t thread;
  _Alignas(CACHE_LINE) double lead; // its pace over the mean, less 1; only the caller touches it
} Worker;

struct AcThreads {
  // One cache line tells a worker all about a round.
  _Alignas(CACHE_LINE) atomic_ullong round;
  int size;
  atomic_int processor; // the caller's
  AcWork *work;
  const void *job;
  int64_t count;

  _Alignas(CACHE_LINE) atomic_int sleepers;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  Worker caller;    // for its rate and its lead
  Worker workers[]; // size - 1 of them
};

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

// Whether `counter` reached `value` within a few microseconds. If not, the thread that is awaited
// may need this processor, and is offered it.
static bool spin_until(atomic_ullong *counter, Round value) {
  for (int spin = 0; spin < SPINS_PER_YIELD; spin++) {
    if (atomic_load_explicit(counter, memory_order_acquire) >= value) return true;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
  }
  sched_yield();
  return false;
}

static void await_round(AcThreads *pool, Round round) {
  if (spin_until(&pool->round, round)) return;
  for (int64_t start = nanoseconds(); nanoseconds() - start < PATIENCE_NANOSECONDS;)
    if (spin_until(&pool->round, round)) return;

  pthread_mutex_lock(&pool->lock);
  atomic_fetch_add(&pool->sleepers, 1);
  while (atomic_load(&pool->round) < round) pthread_cond_wait(&pool->wake, &pool->lock);
  atomic_fetch_sub(&pool->sleepers, 1);
  pthread_mutex_unlock(&pool->lock);
}

static void announce(AcThreads *pool, Round round) {
  // Either this sees a worker that is going to sleep, or that worker sees the new round.
  atomic_store(&pool->round, round);
  if (atomic_load(&pool->sleepers) > 0) {
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
  }
}

static void do_share(const AcThreads *pool, int thread) {
  int64_t each = pool->count / pool->size, extra = pool->count % pool->size;
  int64_t begin = thread * each + (thread < extra ? thread : extra);
  int64_t end = begin + each + (thread < extra);
  if (begin < end) pool->work(pool->job, begin, end, thread);
}

// The round cannot end between a claim and its finish, so the loop's description holds still.
static void try_share(Worker *worker, Round round) {
  Round previous = round - 1;
  if (!atomic_compare_exchange_strong(&worker->claimed, &previous, round)) return;
  do_share(worker->pool, worker->index);
  atomic_store_explicit(&worker->finished, round, memory_order_release);
}

// Linux may leave a worker on the caller's processor for seconds while another is idle. The worker
// then bars itself from it for a moment, which moves it and leaves it free to go anywhere.
static void leave_the_caller(const AcThreads *pool, int64_t *last_try) {
  const int processor = sched_getcpu();
  if (processor < 0 || processor != atomic_load_explicit(&pool->processor, memory_order_relaxed))
    return;
  const int64_t now = nanoseconds();
  if (now - *last_try < PATIENCE_NANOSECONDS) return;
  *last_try = now;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < pool->size) return;
  cpu_set_t others = allowed;
  CPU_CLR(processor, &others);
  if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *worker_main(void *argument) {
  Worker *worker = argument;
  int64_t last_try = 0;
  for (Round round = 0;;) {
    await_round(worker->pool, round + 1);
    round = atomic_load(&worker->pool->round);
    if (round == LAST_ROUND) return NULL;
    leave_the_caller(worker->pool, &last_try);
    try_share(worker, round);
  }
}

void ac_parallel(AcRun *run, AcWork *work, const void *job, int64_t count) {
  AcThreads *pool = run->threads;
  if (count <= 0) return;
  if (count == 1 || ac_thread_count(run) == 1) {
    work(job, 0, count, 0);
    return;
  }
  Round round = atomic_load_explicit(&pool->round, memory_order_relaxed) + 1;
  pool->work = work;
  pool->job = job;
  pool->count = count;
  atomic_store_explicit(&pool->processor, sched_getcpu(), memory_order_relaxed);
  announce(pool, round);
  do_share(pool, 0);
  for (int i = 0; i < pool->size - 1; i++)
    if (atomic_load_explicit(&pool->workers[i].claimed, memory_order_relaxed) < round)
      try_share(&pool->workers[i], round);
  for (int i = 0; i < pool->size - 1; i++)
    while (!spin_until(&pool->workers[i].finished, round)) continue;
}

int ac_thread_count(const AcRun *run) { return run->threads ? run->threads->size : 1; }

static Worker *member(AcThreads *pool, int thread) {
  return thread ? &pool->workers[thread - 1] : &pool->caller;
}

typedef struct {
  AcThreads *pool;
  AcPart *part;
  const void *job;
} Paced;

static void time_part(const void *argument, int64_t begin, int64_t end, int thread) {
  (void)begin, (void)end;
  const Paced *paced = argument;
  const int64_t start = nanoseconds();
  const double work = paced->part(paced->job, thread);
  member(paced->pool, thread)->rate = work / (double)(nanoseconds() - start + 1);
}

void ac_parallel_paced(AcRun *run, AcPart *part, const void *job) {
  AcThreads *pool = run->threads;
  const int64_t start = nanoseconds();
  ac_parallel(run, time_part, &(Paced){pool, part, job}, pool->size);
  // No one step counts for much, since an interrupt may have spoilt it.
  const double elapsed = (double)(nanoseconds() - start);
  const double weight = elapsed / (MEMORY_NANOSECONDS + 4 * elapsed);
  double mean = 0;
  for (int i = 0; i < pool->size; i++) mean += member(pool, i)->rate / pool->size;
  for (int i = 0; i < pool->size && mean > 0; i++) {
    Worker *thread = member(pool, i);
    const double lead = thread->rate / mean - 1;
    const double likely = lead > most_lead ? most_lead : lead < -most_lead ? -most_lead : lead;
    thread->lead += weight * (likely - thread->lead);
  }
}

double ac_share_before(const AcRun *run, int thread) {
  double before = 0, all = 0;
  for (int i = 0; i < run->threads->size; i++) {
    all += 1 + member(run->threads, i)->lead;
    if (i < thread) before = all;
  }
  return before / all;
}

static int add_worker(AcThreads *pool) {
  Worker *worker = &pool->workers[pool->size - 1];
  worker->pool = pool;
  worker->index = pool->size;

  pthread_attr_t attributes;
  int error = pthread_attr_init(&attributes);
  if (error) return error;
  size_t least = PTHREAD_STACK_MIN;
  error = pthread_attr_setstacksize(&attributes, least > STACK_BYTES ? least : STACK_BYTES);
  if (!error) error = pthread_create(&worker->thread, &attributes, worker_main, worker);
  pthread_attr_destroy(&attributes);
  if (!error) pool->size++;
  return error;
}

AcThreads *ac_threads_start(int count) {
  size_t bytes = sizeof(AcThreads) + (size_t)(count > 1 ? count - 1 : 0) * sizeof(Worker);
  AcThreads *pool = aligned_alloc(CACHE_LINE, bytes);
  if (!pool) return NULL;
  memset(pool, 0, bytes);
  pool->size = 1;
  pthread_mutex_init(&pool->lock, NULL);
  pthread_cond_init(&pool->wake, NULL);
  while (pool->size < count) {
    int error = add_worker(pool);
    if (error) {
      ac_threads_stop(pool);
      errno = error;
      return NULL;
    }
  }
  return pool;
}

void ac_threads_stop(AcThreads *threads) {
  if (!threads) return;
  announce(threads, LAST_ROUND);
  for (int i = 0; i < threads->size - 1; i++) pthread_join(threads->workers[i].thread, NULL);
  pthread_cond_destroy(&threads->wake);
  pthread_mutex_destroy(&threads->lock);
  free(threads);
}
