// A run of the first pass, watched step by step for --trace, --dump, --memory, --poison and the
// sanitizer.
#pragma once

#include "runtime/exe/audit.h"

// Runs the model once. `audit` may be NULL. When nothing asks to watch, it is an ordinary run.
bool ac_watched_run(AcSession *session, AcAudit *audit);
