// Averages buckets with NCCL, on the stream of the steps, so that a run is still one CUDA graph.
// MPI only tells the ranks where to meet.
#include "runtime/abi/all_reduce.h"
#include "runtime/cuda/state.h"
#include "runtime/parallel/group.h"

#include <nccl.h>

static bool check(AcHost *host, const char *call, ncclResult_t result) {
  return result == ncclSuccess ||
         ac_host_fail(host, ARENAC_BAD_DEVICE, "%s failed: %s; each rank needs a GPU of its own",
                      call, ncclGetErrorString(result));
}

bool ac_engine_open(AcHost *host, AcGroup *group) {
  struct {
    ncclResult_t result;
    ncclUniqueId id;
  } meeting = {ncclSuccess};
  ncclComm_t communicator = NULL;
  if (!group->own) meeting.result = ncclGetUniqueId(&meeting.id);
  if (!AC_MPI_CALL(host, MPI_Bcast, &meeting, sizeof meeting, MPI_BYTE, 0, group->communicator) ||
      !check(host, "ncclGetUniqueId", meeting.result) ||
      !check(host, "ncclCommInitRank",
             ncclCommInitRank(&communicator, group->count, meeting.id, group->own)))
    return false;
  group->engine = communicator;
  return true;
}

void ac_engine_close(AcGroup *group) {
  if (group->engine) ncclCommDestroy(group->engine);
}

void ac_all_reduce(AcRun *run, void *to, const void *from, int64_t count, size_t element_size) {
  const AcGroup *group = ac_host_of(run)->ranks;
  if (ac_cuda_failed(run)) return;
  const ncclDataType_t type = element_size == sizeof(double) ? ncclFloat64 : ncclFloat32;
  const ncclResult_t result =
      ncclAllReduce(from, to, (size_t)count, type, ncclAvg, group->engine, run->cuda->stream);
  if (result != ncclSuccess) ac_cuda_fail(run, "ncclAllReduce", ncclGetErrorString(result));
}
