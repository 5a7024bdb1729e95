#include "runtime/parallel/group.h"

#include <stdlib.h>

bool ac_group_check(AcHost *host, const char *call, int status) {
  if (status == MPI_SUCCESS) return true;
  char cause[MPI_MAX_ERROR_STRING] = "";
  int length;
  MPI_Error_string(status, cause, &length);
  return ac_host_fail(host, ARENAC_BAD_DEVICE, "%s failed: %s", call, cause);
}

static bool is_running(void) {
  int has_started = 0, has_ended = 0;
  MPI_Initialized(&has_started);
  MPI_Finalized(&has_ended);
  return has_started && !has_ended;
}

// Other steps would exchange other buckets, and other weights would never become the same.
static bool check_same_model(AcHost *host, const AcGroup *group) {
  const AcModel *model = host->model;
  const uint64_t own =
      model->weight_checksum + (uint64_t)model->step_count + ((uint64_t)model->arena_bytes << 20);
  uint64_t common[] = {own, ~own};
  return AC_MPI_CALL(host, MPI_Allreduce, MPI_IN_PLACE, common, 2, MPI_UINT64_T, MPI_BAND,
                     group->communicator) &&
         (common[0] == ~common[1] ||
          ac_host_refuse(host, "the ranks: they do not all run the same compilation of the model"));
}

bool ac_ranks_open(AcHost *host) {
  if (!is_running())
    return ac_host_refuse(host, "the ranks: a model compiled with --parallel needs MPI_Init first");
  AcGroup *group = host->ranks = malloc(sizeof *group);
  if (!group) return ac_host_fail(host, ARENAC_NO_MEMORY, "the ranks: out of memory");
  *group = (AcGroup){MPI_COMM_NULL};
  return AC_MPI_CALL(host, MPI_Comm_dup, MPI_COMM_WORLD, &group->communicator) &&
         AC_MPI_CALL(host, MPI_Comm_rank, group->communicator, &group->own) &&
         AC_MPI_CALL(host, MPI_Comm_size, group->communicator, &group->count) &&
         check_same_model(host, group) && ac_engine_open(host, group);
}

void ac_ranks_close(AcHost *host) {
  AcGroup *group = host->ranks;
  if (!group) return;
  ac_engine_close(group);
  if (group->communicator != MPI_COMM_NULL && is_running()) MPI_Comm_free(&group->communicator);
  free(group);
  host->ranks = NULL;
}
