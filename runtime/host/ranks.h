// The processes that share each batch of a training step. runtime/parallel has these for a model
// that was compiled with --parallel, and alone.c for any other. Every rank makes the same calls in
// the same order.
#pragma once

#include "runtime/host/host.h"

// For a context. The program must have started MPI.
bool ac_ranks_open(AcHost *host);
void ac_ranks_close(AcHost *host); // after the target; also after an open that failed, or none

// The rest is for the executable, which starts MPI itself.
typedef struct {
  int own, count;
  int local; // its number among those of its machine
} AcRanks;

AcRanks ac_ranks_start(void);
int64_t ac_ranks_most(int64_t own);
// Gives the first rank each one's `count` numbers, in their order.
void ac_ranks_gather(const int64_t *own, int count, int64_t *out_all);
// Waits until all have finished. The others may be waiting for one that failed, so that one gives
// them a moment to fail too and say why, and then ends the job.
void ac_ranks_meet_at_end(bool has_failed);
void ac_ranks_stop(void);
