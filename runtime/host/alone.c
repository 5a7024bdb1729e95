// A rank that has no others.
#include "runtime/host/ranks.h"

bool ac_ranks_open(AcHost *host) {
  (void)host;
  return true;
}

void ac_ranks_close(AcHost *host) { (void)host; }

AcRanks ac_ranks_start(void) { return (AcRanks){0, 1, 0}; }
int64_t ac_ranks_most(int64_t own) { return own; }

void ac_ranks_gather(const int64_t *own, int count, int64_t *out_all) {
  for (int i = 0; i < count; i++) out_all[i] = own[i];
}

void ac_ranks_meet_at_end(bool has_failed) { (void)has_failed; }
void ac_ranks_stop(void) {}
