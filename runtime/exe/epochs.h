// --epochs: the training loop.
#pragma once

#include "runtime/exe/audit.h"

// Its first step is watched. SIGINT or SIGTERM ends it after the step under way, with a checkpoint,
// and is left in the session to be raised again.
bool ac_epochs_run(AcSession *session, AcAudit *audit_or_null);
