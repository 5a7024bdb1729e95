// --chrome-trace: one run in Chrome's trace event format, which Perfetto reads.
#pragma once

#include "runtime/exe/session.h"

bool ac_chrome_trace(AcSession *session);
