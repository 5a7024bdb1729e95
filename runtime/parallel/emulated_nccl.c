// The calls of NCCL that cuda.c makes, for the emulator. Each rank emulates a GPU of its own, and
// MPI carries the elements when the stream comes to them.
#include "runtime/emulator/hooks.h"
#include "runtime/emulator/memory.h"
#include "runtime/emulator/stream.h"

#include <mpi.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ID "emulated NCCL"

struct ncclComm {
  MPI_Comm ranks;
  int count;
};

typedef struct {
  const void *from;
  void *to;
  size_t count, element_size;
  struct ncclComm group;
} Exchange;

const char *ncclGetErrorString(ncclResult_t result) {
  return result == ncclSuccess           ? "no error"
         : result == ncclInvalidArgument ? "invalid argument"
                                         : "unhandled cuda error";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  snprintf(uniqueId->internal, sizeof uniqueId->internal, ID);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
  int own, count;
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  MPI_Comm_size(MPI_COMM_WORLD, &count);
  if (rank != own || nranks != count || memcmp(commId.internal, ID, sizeof ID) != 0)
    return ncclInvalidArgument;
  *comm = ac_emu_allocate(sizeof **comm);
  (*comm)->count = count;
  MPI_Comm_dup(MPI_COMM_WORLD, &(*comm)->ranks);
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  int has_ended;
  MPI_Finalized(&has_ended);
  if (!has_ended) MPI_Comm_free(&comm->ranks);
  free(comm);
  return ncclSuccess;
}

// NCCL averages floats by scaling each rank's before it adds them.
static void run_exchange(const void *payload) {
  enum { PIECE = 1 << 16 };
  const Exchange *exchange = payload;
  const bool are_doubles = exchange->element_size == sizeof(double);
  const double share = 1.0 / exchange->group.count;
  for (size_t i = 0; i < exchange->count; i++)
    if (are_doubles)
      ((double *)exchange->to)[i] = ((const double *)exchange->from)[i] * share;
    else
      ((float *)exchange->to)[i] = ((const float *)exchange->from)[i] * (float)share;
  for (size_t first = 0; first < exchange->count; first += PIECE)
    MPI_Allreduce(MPI_IN_PLACE, (char *)exchange->to + first * exchange->element_size,
                  exchange->count - first < PIECE ? (int)(exchange->count - first) : PIECE,
                  are_doubles ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM, exchange->group.ranks);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t size = datatype == ncclFloat64 ? sizeof(double) : sizeof(float);
  const uintptr_t from = (uintptr_t)sendbuff, to = (uintptr_t)recvbuff;
  const bool overlap_in_part = from != to && from < to + count * size && to < from + count * size;
  if (!comm || op != ncclAvg || (datatype != ncclFloat32 && datatype != ncclFloat64) ||
      overlap_in_part || ac_emu_place_of(sendbuff, count * size) != AC_EMU_DEVICE ||
      ac_emu_place_of(recvbuff, count * size) != AC_EMU_DEVICE)
    return ncclInvalidArgument;
  if (ac_emu_stream_check(stream)) return ncclUnhandledCudaError;
  ac_emu_log_library_call("NCCL");
  *(Exchange *)ac_emu_enqueue(stream, run_exchange, sizeof(Exchange)) =
      (Exchange){sendbuff, recvbuff, count, size, *comm};
  return ncclSuccess;
}
