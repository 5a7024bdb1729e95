// A pool of threads that share one loop at a time. Handing a loop over takes no lock and allocates
// nothing; between runs the threads sleep.
#ifndef ARENAC_RUNTIME_CPU_THREADS_H
#define ARENAC_RUNTIME_CPU_THREADS_H

#include "runtime/abi/run.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// A pool of `count` threads, of which the caller of ac_parallel is one. NULL, with errno set, when
// the system refuses. One run at a time may use it.
AcThreads *ac_threads_start(int count);
void ac_threads_stop(AcThreads *threads); // takes NULL

// Does items [begin, end) of `job`. No two calls at once have the same `thread`, which counts from
// 0.
typedef void AcWork(const void *job, int64_t begin, int64_t end, int thread);

// Cuts [0, count) into one even stretch a thread, and returns when all are done. No stretch is
// empty, and `thread` stays below `count`. Calls do not nest.
void ac_parallel(AcRun *run, AcWork *work, const void *job, int64_t count);
int ac_thread_count(const AcRun *run);

// A thread may be slower than the others for a while, as when it shares its core. So a long step
// has each thread do one part and say how much work that was, in any unit, and the pool times it.
typedef double AcPart(const void *job, int thread);
void ac_parallel_paced(AcRun *run, AcPart *part, const void *job);
// The share of a step that the threads before `thread` should get, going by the last such steps.
double ac_share_before(const AcRun *run, int thread);

// ac_parallel, but work too small to be worth handing over is done by the caller alone.
static inline void ac_parallel_if(AcRun *run, bool worth_it, AcWork *work, const void *job,
                                  int64_t count) {
  if (worth_it)
    ac_parallel(run, work, job, count);
  else if (count > 0)
    work(job, 0, count, 0);
}

#ifdef __cplusplus
}
#endif
#endif
