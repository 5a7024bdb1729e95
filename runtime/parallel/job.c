// The executable's own use of MPI. An error in any of these calls ends the job, as MPI has it by
// default.
#include "runtime/host/ranks.h"

#include <mpi.h>
#include <stdlib.h>
#include <time.h>

static const double GRACE_SECONDS = 2;

// For meeting at the end, which a rank that has failed does while the others are still at work.
static MPI_Comm last_meeting;

AcRanks ac_ranks_start(void) {
  AcRanks ranks;
  MPI_Comm machine;
  int provided;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &ranks.own);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks.count);
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &ranks.local);
  MPI_Comm_free(&machine);
  MPI_Comm_dup(MPI_COMM_WORLD, &last_meeting);
  return ranks;
}

int64_t ac_ranks_most(int64_t own) {
  MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT64_T, MPI_MAX, MPI_COMM_WORLD);
  return own;
}

void ac_ranks_gather(const int64_t *own, int count, int64_t *out_all) {
  MPI_Gather(own, count, MPI_INT64_T, out_all, count, MPI_INT64_T, 0, MPI_COMM_WORLD);
}

void ac_ranks_meet_at_end(bool has_failed) {
  const double deadline = MPI_Wtime() + GRACE_SECONDS;
  MPI_Request meeting;
  MPI_Ibarrier(last_meeting, &meeting);
  for (int have_met = 0; !MPI_Test(&meeting, &have_met, MPI_STATUS_IGNORE) && !have_met;) {
    if (has_failed && MPI_Wtime() > deadline) MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
  }
}

void ac_ranks_stop(void) {
  MPI_Comm_free(&last_meeting);
  MPI_Finalize();
}
