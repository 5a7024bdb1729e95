// --data-sets: many runs in one process, each on a folder of its own, with the state carried on.
#pragma once

#include "runtime/exe/audit.h"

bool ac_data_sets_count(AcSession *session);
// Makes the first pass, which is watched and saved, and then those of --bench. The last of them
// reports the outputs. A failed check does not end them, and is left in `out_failure`.
bool ac_data_sets_run(AcSession *session, AcAudit *audit_or_null, AcError *out_failure);

// One more pass, or without data sets one more run. `observe` may be NULL.
bool ac_pass(AcSession *session, void (*observe)(AcRun *, int), void *observer);
