// One line on standard error that overwrites itself, and tells how far a long command is.
#pragma once

#include "base/context.h"

typedef enum { PROGRESS_AUTO, PROGRESS_ALWAYS, PROGRESS_NEVER } ProgressMode;

// A caller that shows the line where `mode` wants it, and asks to stop once a signal is pending.
Caller progress_caller(Context *cx, ProgressMode mode);
