// --dump: tensors as the steps write them.
#pragma once

#include "runtime/exe/session.h"

// Fails if a pattern matches nothing.
bool ac_dump_check_patterns(AcSession *session);
// Shows the matching tensors that `step` has just written. `trips` are those of its loops.
bool ac_dump_step(AcSession *session, int step, const int64_t *trips);
