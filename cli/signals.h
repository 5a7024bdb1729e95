// The signals that must not cut a clean-up short.
#pragma once

#include "base/context.h"

// Until the context is destroyed, Ctrl-C and the like wait, and then end the process as usual.
void signals_hold(Context *cx);
// Whether one is waiting. As a Caller's `wants_to_stop`, it unwinds the driver to its clean-up.
bool signals_pending(void *unused);
// For a copy of this process, which has nothing to clean up.
void signals_release(void);
