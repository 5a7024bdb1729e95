// Averages buckets with MPI, where they lie in the arena.
#include "runtime/abi/all_reduce.h"
#include "runtime/parallel/group.h"

#include <string.h>

// MPI allocates about as much again as it is given, outside the plan.
enum { PIECE_BYTES = 256 << 10 };

bool ac_engine_open(AcHost *host, AcGroup *group) {
  (void)host, (void)group;
  return true;
}

void ac_engine_close(AcGroup *group) { (void)group; }

static void divide(void *sums, int count, bool are_doubles, int ranks) {
  if (are_doubles)
    for (int i = 0; i < count; i++) ((double *)sums)[i] /= ranks;
  else
    for (int i = 0; i < count; i++) ((float *)sums)[i] /= (float)ranks;
}

void ac_all_reduce(AcRun *run, void *to, const void *from, int64_t count, size_t element_size) {
  AcHost *host = ac_host_of(run);
  const AcGroup *group = host->ranks;
  const bool are_doubles = element_size == sizeof(double);
  if (to != from) memcpy(to, from, (size_t)count * element_size);
  for (int64_t first = 0, length; group->count > 1 && first < count; first += length) {
    length = ac_size_min(count - first, PIECE_BYTES / (int64_t)element_size);
    void *piece = (char *)to + (size_t)first * element_size;
    if (!AC_MPI_CALL(host, MPI_Allreduce, MPI_IN_PLACE, piece, (int)length,
                     are_doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, group->communicator))
      return;
    divide(piece, (int)length, are_doubles, group->count);
  }
}
